"""Writes an incident's tables in the formats that other tools export. Times must be whole milliseconds."""

import base64
import gzip
import json
import zipfile
from datetime import UTC, datetime, timedelta
from xml.sax.saxutils import escape

import polars as pl

ALERT_TIME = datetime(2024, 3, 25, 12, tzinfo=UTC)
EPOCH_MILLISECONDS = (pl.col("time") * 1000).round().cast(pl.Int64) + int(ALERT_TIME.timestamp() * 1000)
DATETIME = pl.from_epoch(EPOCH_MILLISECONDS, "ms")


def to_nanoseconds(seconds):
    return int(ALERT_TIME.timestamp()) * 10**9 + round(seconds * 1e6) * 1000


def to_iso(seconds):
    return (ALERT_TIME + timedelta(seconds=seconds)).isoformat()


def format_json_lines(documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def group_rows(table, *columns):
    return [(*key, rows.to_dicts()) for key, rows in table.group_by(columns, maintain_order=True)]


def build_attributes(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def build_otlp_batch(signal, service, records):
    records_key = {"Spans": "spans", "Logs": "logRecords", "Metrics": "metrics"}[signal]
    resource = {"attributes": build_attributes({"service.name": service})}
    return {f"resource{signal}": [{"resource": resource, f"scope{signal}": [{records_key: records}]}]}


def build_otlp_span(row, encode_id=str, error_code=2):
    return {
        "traceId": encode_id(row["trace_id"]),
        "spanId": encode_id(row["span_id"]),
        "parentSpanId": encode_id(row["parent_id"] or ""),
        "name": row["operation"],
        "startTimeUnixNano": str(to_nanoseconds(row["time"])),
        "endTimeUnixNano": str(to_nanoseconds(row["time"] + row["duration"])),
        "status": {"code": error_code} if row["error"] else {},
    }


def write_otlp_spans(spans):
    groups = group_rows(spans, "service")
    return format_json_lines(build_otlp_batch("Spans", name, list(map(build_otlp_span, rows))) for name, rows in groups)


def write_tempo(spans):
    def encode_id(text):
        return base64.b64encode(bytes.fromhex(text)).decode()

    batches = []
    for service, rows in group_rows(spans, "service"):
        records = [build_otlp_span(row, encode_id, "STATUS_CODE_ERROR") for row in rows]
        batches += build_otlp_batch("Spans", service, records)["resourceSpans"]
    return json.dumps({"batches": batches}, indent=1)


def write_jaeger(spans):
    traces = []
    for trace_id, rows in group_rows(spans, "trace_id"):
        services = sorted({row["service"] for row in rows})
        records = [
            {
                "traceID": trace_id,
                "spanID": row["span_id"],
                "operationName": row["operation"],
                "references": [{"refType": "CHILD_OF", "traceID": trace_id, "spanID": row["parent_id"]}],
                "startTime": to_nanoseconds(row["time"]) // 1000,
                "duration": round(row["duration"] * 1e6),
                "tags": [{"key": "error", "type": "bool", "value": row["error"]}],
                "processID": f"p{services.index(row['service'])}",
            }
            for row in rows
        ]
        processes = {f"p{index}": {"serviceName": service} for index, service in enumerate(services)}
        traces.append({"traceID": trace_id, "spans": records, "processes": processes})
    return json.dumps({"data": traces})


def write_zipkin(spans):
    def build_span(row):
        return {
            "traceId": row["trace_id"],
            "id": row["span_id"],
            "parentId": row["parent_id"],
            "name": row["operation"],
            "timestamp": to_nanoseconds(row["time"]) // 1000,
            "duration": round(row["duration"] * 1e6),
            "localEndpoint": {"serviceName": row["service"]},
            "tags": {"error": ""} if row["error"] else {},
        }

    return json.dumps([list(map(build_span, rows)) for _, rows in group_rows(spans, "trace_id")])


def write_otlp_logs(logs):
    def build_record(row):
        time = str(to_nanoseconds(row["time"]))
        body = {"stringValue": row["message"]}
        return {"timeUnixNano": time, "severityText": row["level"], "body": body, "traceId": row["trace_id"]}

    groups = group_rows(logs, "service")
    return format_json_lines(build_otlp_batch("Logs", name, list(map(build_record, rows))) for name, rows in groups)


def write_loki(logs):
    streams = [
        {
            "stream": {"app": service, "level": level},
            "values": [
                [str(to_nanoseconds(row["time"])), row["message"], {"trace_id": row["trace_id"]}] for row in rows
            ],
        }
        for service, level, rows in group_rows(logs.reverse(), "service", "level")
    ]
    return json.dumps({"status": "success", "data": {"resultType": "streams", "result": streams}})


def format_json_log_line(row):
    return json.dumps({"level": row["level"], "msg": row["message"], "trace_id": row["trace_id"]})


def write_logcli(logs):
    return format_json_lines(
        {
            "labels": {"service_name": row["service"]},
            "line": format_json_log_line(row),
            "timestamp": to_iso(row["time"]),
        }
        for row in logs.to_dicts()
    )


def write_kubectl_logs(logs):
    return "".join(
        f"[pod/{row['service']}-5d9c7b6f4-x2k8p/server] {to_iso(row['time'])} {format_json_log_line(row)}\n"
        for row in logs.to_dicts()
    )


def write_kibana(logs):
    table = logs.with_columns(time=DATETIME.dt.to_string("%b %-d, %Y @ %T%.3f"))
    headers = {"time": "@timestamp", "service": "service.name", "level": "log.level", "trace_id": "trace.id"}
    return table.rename(headers).write_csv()


def write_datadog(logs):
    table = logs.with_columns(time=DATETIME.dt.to_string("%FT%T%.3fZ"), Host=pl.lit("node-a"))
    return gzip.compress(table.rename({"time": "Date", "level": "Status", "message": "Content"}).write_csv().encode())


def write_otlp_metrics(metrics):
    def build_batch(service, metric, rows):
        points = [{"timeUnixNano": str(to_nanoseconds(row["time"])), "asDouble": row["value"]} for row in rows]
        return build_otlp_batch("Metrics", service, [{"name": metric, "gauge": {"dataPoints": points}}])

    return format_json_lines(build_batch(*group) for group in group_rows(metrics, "service", "metric"))


def write_prometheus(metrics):
    series = [
        {
            "metric": {"__name__": metric, "job": service},
            "values": [[to_nanoseconds(row["time"]) / 1e9, str(row["value"])] for row in rows],
        }
        for service, metric, rows in group_rows(metrics, "service", "metric")
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": series}})


def write_grafana(metrics):
    header = pl.col("metric") + '{job="' + pl.col("service") + '"}'
    table = metrics.select("value", header=header, Time=DATETIME.dt.to_string("%d/%m/%Y %I:%M:%S%.3f %p"))
    return table.pivot("header", index="Time").write_csv(separator="\t", null_value="undefined").encode("utf-16")


def write_workbook(path, sheets):
    """Write a minimal .xlsx file. `sheets` has a list of rows by sheet name."""
    namespace = "http://schemas.openxmlformats.org"
    relationship_type = f"{namespace}/officeDocument/2006/relationships"

    def format_cell(value):
        if isinstance(value, datetime):
            return f'<c s="1"><v>{(value - datetime(1899, 12, 30, tzinfo=UTC)) / timedelta(days=1)!r}</v></c>'
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value!r}</v></c>"

    def format_relationships(targets):
        items = (
            f'<Relationship Id="{name}" Type="{relationship_type}/{kind}" Target="{name}"/>' for name, kind in targets
        )
        return f"<Relationships>{''.join(items)}</Relationships>"

    sheet_paths = {name: f"worksheets/sheet{index}.xml" for index, name in enumerate(sheets)}
    with zipfile.ZipFile(path, "w") as archive:
        sheet_items = "".join(f'<sheet name="{name}" r:id="{target}"/>' for name, target in sheet_paths.items())
        archive.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{relationship_type}"><sheets>{sheet_items}</sheets></workbook>'
        )
        archive.writestr("_rels/.rels", format_relationships([("xl/workbook.xml", "officeDocument")]))
        archive.writestr(
            "xl/_rels/workbook.xml.rels", format_relationships((target, "worksheet") for target in sheet_paths.values())
        )
        archive.writestr(
            "xl/styles.xml", '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>'
        )
        for name, rows in sheets.items():
            body = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            archive.writestr(f"xl/{sheet_paths[name]}", f"<worksheet><sheetData>{body}</sheetData></worksheet>")
