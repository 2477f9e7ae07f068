resources:
  - ../base
namePrefix: production-
replicas:
  - name: worker
    count: 2
