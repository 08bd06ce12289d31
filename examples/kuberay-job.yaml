# A sweep as a KubeRay RayJob. GPU pods come and go with the work, and the results stay on a volume.
# NOT RUN: this file has not been applied to a cluster. See docs/guides/clusters.md.
#
#   kubectl apply -f examples/kuberay-volume.yaml
#   kubectl delete -f examples/kuberay-job.yaml --ignore-not-found --cascade=foreground
#   kubectl apply -f examples/kuberay-job.yaml
#
# The same commands resume the run. KubeRay does not start a finished job again, so they delete it first.
# It needs KubeRay 1.6 or later.
# IMAGE needs raysweep[kv], wget for KubeRay's probes, and a C compiler and Python.h for Triton.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raysweep-kv
spec:
  entrypoint: raysweep run kv --out /results/kv
  backoffLimit: 2  # if the head is lost, a new cluster resumes the run
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"  # the image's
    authOptions:
      mode: token  # the operator makes one, gives it to every pod, and sends it with its own requests
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 60
      version: v2
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # no trial runs beside the driver
      template:
        spec:
          restartPolicy: Never
          securityContext:
            fsGroup: 100  # so that a user other than root can write to the volume
          containers:
            - name: head
              image: &image IMAGE
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
          volumes:
            - name: results
              persistentVolumeClaim:
                claimName: raysweep-results
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            # Add a nodeSelector if the cluster has several models of GPU: a run uses only one.
            containers:
              - name: worker
                image: *image
                # Ray's memory monitor stays on: under cgroup v2 the kernel would kill the whole pod.
                env:
                  - {name: RAY_worker_niceness, value: "0"}
                resources:
                  limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
