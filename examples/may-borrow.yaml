# A sweep that runs on the borrow nightly while that is Active and has room, and in its burst pool at other times.
# It needs mutating admission policies.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: research
spec:
  completions: 100
  parallelism: 2
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template:
    metadata:
      labels: {bulkhead.dev/may-borrow: nightly}
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: 1}
