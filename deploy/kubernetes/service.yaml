apiVersion: v1
kind: Service
metadata:
  name: chatshim
spec:
  selector:
    app.kubernetes.io/name: chatshim
  ports:
    - name: http
      port: 8090
      targetPort: http
