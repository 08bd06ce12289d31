# The volume for kuberay-job.yaml's results. It has a file of its own, so that deleting the job spares it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: raysweep-results
spec:
  accessModes: [ReadWriteOnce]  # only the head writes
  resources:
    requests:
      storage: 10Gi
