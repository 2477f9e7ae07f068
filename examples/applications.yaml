apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: directory
spec:
  project: default
  source:
    repoURL: https://git.example.com/team/shop.git
    targetRevision: main
    path: examples/directory
  destination:
    server: https://kubernetes.default.svc
    namespace: shop
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      - CreateNamespace=true
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: chart
spec:
  project: default
  source:
    repoURL: https://git.example.com/team/shop.git
    targetRevision: main
    path: examples/chart
    helm:
      valuesObject:
        replicas: 2
  destination:
    server: https://kubernetes.default.svc
    namespace: shop
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      - CreateNamespace=true
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: kustomize
spec:
  project: default
  source:
    repoURL: https://git.example.com/team/shop.git
    targetRevision: main
    path: examples/kustomize/production
  destination:
    server: https://kubernetes.default.svc
    namespace: shop
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      - CreateNamespace=true
