# The notation is explained in shop.yaml.
application: [railbook]
aliases: {ts-verification-code-service: [VerifyCode]}
protocol: http
entries:
  ts-gateway-service.login: 10
  ts-gateway-service.searchTrips: 18
  ts-gateway-service.planRoute: 7
  ts-gateway-service.book: 18
  ts-gateway-service.bookOther: 6
  ts-gateway-service.pay: 13
  ts-gateway-service.cancel: 7
  ts-gateway-service.rebook: 5
  ts-gateway-service.collect: 5
  ts-gateway-service.browse: 7
  ts-gateway-service.admin: 4
services:
  ts-gateway-service:
    stack: java
    ms: 3
    retries: 1
    operations:
      login: [ts-auth-service.login]
      searchTrips: [ts-travel-service.queryTrips, ts-travel2-service.queryTrips@0.5]
      planRoute: [ts-travel-plan-service.cheapest]
      book: [ts-auth-service.checkToken, ts-preserve-service.preserve]
      bookOther: [ts-auth-service.checkToken, ts-preserve-other-service.preserve]
      pay: [ts-auth-service.checkToken, ts-inside-payment-service.pay]
      cancel: [ts-cancel-service.cancelTicket]
      rebook: [ts-rebook-service.rebook]
      collect: [ts-execute-service.collectTicket, "ts-voucher-service.printVoucher?"]
      browse: ["ts-news-service.latest?", ts-ticket-office-service.listOffices, "ts-avatar-service.getAvatar?",
               ts-food-service.listFood]
      admin: [ts-admin-order-service.listOrders]
  ts-auth-service:
    stack: java
    ms: 14
    traced: false
    operations:
      login: [ts-verification-code-service.verify, ts-auth-mongo.find]
      checkToken: []
  ts-verification-code-service: {stack: java, ms: 3, operations: {verify: []}}
  ts-user-service: {stack: java, ms: 4, operations: {findUser: [ts-user-mongo.find]}}
  ts-travel-service:
    stack: java
    ms: 9
    operations:
      queryTrips: [ts-travel-mongo.find, ts-ticketinfo-service.queryForTravel, ts-seat-service.leftTickets*2]
      tripDetail: [ts-travel-mongo.find, ts-route-service.findRoute, ts-train-service.findType]
  ts-travel2-service:
    stack: java
    ms: 9
    operations:
      queryTrips: [ts-travel2-mongo.find, ts-route-service.findRoute, ts-train-service.findType]
  ts-travel-plan-service:
    stack: java
    ms: 8
    operations:
      cheapest: [ts-route-plan-service.search, ts-seat-service.leftTickets]
  ts-route-plan-service:
    stack: java
    ms: 7
    operations:
      search: [ts-station-service.queryId*2, ts-travel-service.tripDetail]
  ts-ticketinfo-service: {stack: java, ms: 3, operations: {queryForTravel: [ts-basic-service.queryForTravel]}}
  ts-basic-service:
    stack: java
    ms: 6
    operations:
      queryForTravel: [ts-station-service.queryId*2, ts-train-service.findType, ts-route-service.findRoute,
                       ts-price-service.findPrice]
  ts-station-service: {stack: java, ms: 2, operations: {queryId: [ts-station-mongo.find@0.5]}}
  ts-train-service: {stack: java, ms: 2, logs: false, operations: {findType: [ts-train-mongo.find]}}
  ts-route-service: {stack: java, ms: 3, operations: {findRoute: [ts-route-mongo.find]}}
  ts-price-service: {stack: java, ms: 3, operations: {findPrice: [ts-price-mongo.find]}}
  ts-seat-service:
    stack: java
    ms: 5
    operations:
      leftTickets: [ts-order-service.soldTickets, ts-config-service.findConfig]
  ts-config-service: {stack: java, ms: 2, operations: {findConfig: []}}
  ts-order-service:
    stack: java
    ms: 5
    operations:
      soldTickets: [ts-order-mongo.find]
      create: [ts-order-mongo.insert]
      modify: [ts-order-mongo.update]
  ts-order-other-service:
    stack: java
    ms: 5
    operations:
      soldTickets: [ts-order-other-mongo.find]
      create: [ts-order-other-mongo.insert]
  ts-preserve-service:
    stack: java
    ms: 12
    operations:
      preserve: [ts-security-service.check, ts-contacts-service.findContacts, ts-travel-service.tripDetail,
                 ts-seat-service.leftTickets, ts-order-service.create, "ts-assurance-service.create@0.6?",
                 "ts-food-service.orderFood@0.6?", "ts-consign-service.insert@0.5?", ts-user-service.findUser,
                 "ts-notification-service.sendMail?"]
  ts-preserve-other-service:
    stack: java
    ms: 12
    operations:
      preserve: [ts-security-service.check, ts-contacts-service.findContacts, ts-order-other-service.create]
  ts-security-service:
    stack: java
    ms: 4
    operations:
      check: [ts-order-service.soldTickets, ts-order-other-service.soldTickets]
  ts-contacts-service: {stack: java, ms: 3, operations: {findContacts: [ts-contacts-mongo.find]}}
  ts-assurance-service: {stack: java, ms: 3, operations: {create: []}}
  ts-food-service:
    stack: java
    ms: 6
    operations:
      listFood: [ts-food-map-service.listStores, ts-train-food-service.listMeals]
      orderFood: [ts-delivery-service.schedule]
  ts-food-map-service: {stack: java, ms: 3, operations: {listStores: []}}
  ts-train-food-service: {stack: java, ms: 3, operations: {listMeals: []}}
  ts-delivery-service: {stack: java, ms: 4, operations: {schedule: []}}
  ts-consign-service: {stack: java, ms: 4, operations: {insert: [ts-consign-price-service.quote]}}
  ts-consign-price-service: {stack: java, ms: 2, operations: {quote: []}}
  ts-notification-service: {stack: java, ms: 15, operations: {sendMail: []}}
  ts-inside-payment-service:
    stack: java
    ms: 7
    operations:
      pay: [ts-order-service.soldTickets, ts-payment-service.pay, ts-order-service.modify]
      refund: [ts-payment-mysql.INSERT]
  ts-payment-service: {stack: java, ms: 10, operations: {pay: [ts-payment-mysql.INSERT]}}
  ts-cancel-service:
    stack: java
    ms: 6
    operations:
      cancelTicket: [ts-order-service.modify, ts-inside-payment-service.refund, ts-user-service.findUser,
                     "ts-notification-service.sendMail?"]
  ts-rebook-service: {stack: java, ms: 8, operations: {rebook: [ts-travel-service.tripDetail, ts-order-service.modify]}}
  ts-execute-service: {stack: java, ms: 4, operations: {collectTicket: [ts-order-service.modify]}}
  ts-voucher-service: {stack: python, ms: 6, operations: {printVoucher: []}}
  ts-news-service: {stack: go, ms: 1, operations: {latest: []}}
  ts-ticket-office-service: {stack: node, ms: 2, operations: {listOffices: []}}
  ts-avatar-service: {stack: python, ms: 20, operations: {getAvatar: []}}
  ts-admin-order-service: {stack: java, ms: 5, operations: {listOrders: [ts-order-service.soldTickets]}}
  ts-auth-mongo: {stack: store, ms: 1.2}
  ts-contacts-mongo: {stack: store, ms: 1.2}
  ts-order-mongo: {stack: store, ms: 1.2}
  ts-order-other-mongo: {stack: store, ms: 1.2}
  ts-payment-mysql: {stack: store, ms: 3}
  ts-price-mongo: {stack: store, ms: 1.2}
  ts-route-mongo: {stack: store, ms: 1.2}
  ts-station-mongo: {stack: store, ms: 1.2}
  ts-train-mongo: {stack: store, ms: 1.2}
  ts-travel-mongo: {stack: store, ms: 1.2}
  ts-travel2-mongo: {stack: store, ms: 1.2}
  ts-user-mongo: {stack: store, ms: 1.2}
