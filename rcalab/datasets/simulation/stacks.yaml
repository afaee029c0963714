# The healthy resource usage and the log templates of each technology stack. {Class}, {operation}, {path}, {app},
# {service}, {pod} and {callee} are constant per log statement. {clock}, {id}, {n} and {word} vary from line to line.
go:
  cpu_percent: 5
  memory_megabytes: 25
  start_messages: ["request started method={operation} path={path} session={id}"]
  success_messages: ["request complete method={operation} bytes={n}", "{Class}.{operation} ok item={word} count={n}"]
  exception_message: "panic recovered in {app}/{service}.(*{Class}).{operation}: runtime error: index out of range [{n}]"
  call_failure_message: "could not complete {operation}: call to {callee} failed: {reason}"
  empty_reply_message: "could not complete {operation}: invalid memory address or nil pointer dereference"
  periodic_messages: ["health check ok pod={pod}", "exported {n} spans"]
java:
  cpu_percent: 9
  memory_megabytes: 420
  start_messages:
    - "{clock} [http-nio-8080-exec-{n}] c.{app}.controller.{Class}Controller : [{operation}][Request received][path: {path}, requestId: {id}]"
  success_messages:
    - "{clock} [http-nio-8080-exec-{n}] c.{app}.service.{Class}ServiceImpl : [{operation}][Success][name: {word}, id: {id}]"
    - "{clock} [http-nio-8080-exec-{n}] c.{app}.service.{Class}ServiceImpl : [{operation}][Found {n} records, cached][key: \"{word}\"]"
  exception_message: "{clock} c.{app}.service.{Class}ServiceImpl : java.lang.IllegalStateException: unexpected state {n}\n\tat com.{app}.service.{Class}ServiceImpl.{operation}({Class}ServiceImpl.java:88)\n\tat com.{app}.controller.{Class}Controller.{operation}({Class}Controller.java:41)"
  call_failure_message: "{clock} c.{app}.service.{Class}ServiceImpl : [{operation}][Call to {callee} failed: {reason}][requestId: {id}]"
  empty_reply_message: "{clock} c.{app}.service.{Class}ServiceImpl : java.lang.NullPointerException\n\tat com.{app}.service.{Class}ServiceImpl.{operation}({Class}ServiceImpl.java:120)"
  periodic_messages: ["{clock} [gc] Pause Young (Allocation Failure) {n}M reclaimed", "{clock} heartbeat from {pod} acknowledged"]
node:
  cpu_percent: 12
  memory_megabytes: 60
  start_messages: ["{Class}Service#{operation} invoked with request {\"ref\": \"{id}\"}"]
  success_messages: ["{operation} succeeded, amount {n}"]
  exception_message: "TypeError: Cannot read properties of undefined (reading 'units')\n    at {operation} (/usr/src/{service}/server.js:{n})"
  call_failure_message: "{operation} failed: {callee}: {reason}"
  empty_reply_message: "TypeError: response is null in {operation}"
  periodic_messages: ["event loop lag {n}us on {pod}"]
python:
  cpu_percent: 7
  memory_megabytes: 70
  start_messages: ["{clock} {Class}: received {operation} for user {id}"]
  success_messages: ["{clock} {Class}: {operation} returned {n} results, first {word}"]
  exception_message: "Traceback (most recent call last):\n  File \"/{app}/{service}/server.py\", line 64, in {operation}\nKeyError: '{word}'"
  call_failure_message: "{clock} {Class}: {operation} could not reach {callee}: {reason}"
  empty_reply_message: "{clock} {Class}: AttributeError: 'NoneType' object has no attribute 'items' in {operation}"
  periodic_messages: ["{clock} worker on {pod} is alive"]
store:
  cpu_percent: 2
  memory_megabytes: 150
  start_messages: []
  success_messages: []
  exception_message: "{clock} command {operation} aborted on connection {n}"
  call_failure_message: ""
  empty_reply_message: ""
  periodic_messages: ["{clock} connection accepted from 10.4.0.7:{n}", "{clock} checkpoint complete, wrote {n} buffers"]
