# Headless, because a client's connections must all reach the server that holds its tensors.
apiVersion: v1
kind: Service
metadata:
  {{- include "telemat.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "telemat.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: http, port: 8080, targetPort: http}
