# The project, its home and the Hub's cache. The storage class must offer ReadWriteMany and working file locks.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tokext-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Ti}
