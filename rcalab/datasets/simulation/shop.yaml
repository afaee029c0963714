# A call is service.Operation, then *N to repeat it, @P to make it on that share of requests, and ? if its failure is
# tolerated. `ms` is the processing time of an operation in milliseconds, excluding its calls.
application: [cornershop]
aliases: {recommendationservice: [Recommender]}
protocol: grpc
entries: {frontend.Home: 25, frontend.Product: 30, frontend.ViewCart: 12, frontend.AddToCart: 13, frontend.Checkout: 20}
services:
  frontend:
    stack: go
    ms: 6
    retries: 1
    operations:
      Home: [currencyservice.GetCurrencies, productcatalogservice.ListProducts, cartservice.GetCart,
             currencyservice.Convert*3, "adservice.GetAds?"]
      Product: [productcatalogservice.GetProduct, cartservice.GetCart, currencyservice.Convert,
                "recommendationservice.ListRecommendations?", "adservice.GetAds?"]
      ViewCart: [cartservice.GetCart, "recommendationservice.ListRecommendations?", shippingservice.GetQuote,
                 productcatalogservice.GetProduct*2, currencyservice.Convert*2]
      AddToCart: [productcatalogservice.GetProduct, cartservice.AddItem]
      Checkout: [checkoutservice.PlaceOrder, "recommendationservice.ListRecommendations?"]
  checkoutservice:
    stack: go
    ms: 5
    operations:
      PlaceOrder: [cartservice.GetCart, productcatalogservice.GetProduct*2, currencyservice.Convert*2,
                   shippingservice.GetQuote, paymentservice.Charge, orders-db.INSERT, shippingservice.ShipOrder,
                   cartservice.EmptyCart, "emailservice.SendConfirmation?"]
  cartservice:
    stack: java
    ms: 2
    operations: {GetCart: [redis.HGET], AddItem: [redis.HGET, redis.HSET], EmptyCart: [redis.DEL]}
  productcatalogservice: {stack: go, ms: 1.5, operations: {ListProducts: [], GetProduct: []}}
  currencyservice: {stack: node, ms: 2.5, operations: {GetCurrencies: [], Convert: []}}
  recommendationservice:
    stack: python
    ms: 7
    operations: {ListRecommendations: [productcatalogservice.ListProducts]}
  paymentservice: {stack: node, ms: 12, operations: {Charge: []}}
  emailservice: {stack: python, ms: 9, operations: {SendConfirmation: []}}
  shippingservice: {stack: go, ms: 2, traced: false, operations: {GetQuote: [], ShipOrder: []}}
  adservice: {stack: java, ms: 3, traced: false, operations: {GetAds: []}}
  redis: {stack: store, ms: 0.4}
  orders-db: {stack: store, ms: 4}
