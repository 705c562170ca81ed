apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: chatshim
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: chatshim
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 80
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: chatshim
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: chatshim
