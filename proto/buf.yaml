version: v2
lint:
  use:
    - STANDARD
    - COMMENT_RPC
    - COMMENT_SERVICE
  except:
    # Users type these names into grpcurl: Router/Explain, not RouterService/Explain.
    - SERVICE_SUFFIX
breaking:
  use:
    - FILE
