version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  ignore_only: # The standard fixes these names.
    ENUM_VALUE_PREFIX: [grpc]
    ENUM_ZERO_VALUE_SUFFIX: [grpc]
    RPC_REQUEST_RESPONSE_UNIQUE: [grpc]
    RPC_REQUEST_STANDARD_NAME: [grpc]
    RPC_RESPONSE_STANDARD_NAME: [grpc]
    SERVICE_SUFFIX: [grpc]
breaking:
  use:
    - FILE
