# All that `bulkhead plan` and `bulkhead snapshot` need. Bind it to your pipeline's identity.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-plan-reader
rules:
  - {apiGroups: [""], resources: [nodes, namespaces, pods, resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, devicetaintrules], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [list]}
  - {apiGroups: [autoscaling.internal.knative.dev, autoscaling.aibrix.ai], resources: [podautoscalers], verbs: [list]}
  # The owners between an autoscaler and its pods. Add any other kind that your autoscalers target.
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}
  - {apiGroups: [grove.io], resources: [podcliques, podcliquescalinggroups, podcliquesets], verbs: [list]}
  - {apiGroups: [disaggregatedset.x-k8s.io], resources: [disaggregatedsets, disaggregatedsetrolescalers], verbs: [list]}
  - {apiGroups: [orchestration.aibrix.ai], resources: [stormservices, rolesets, podsets], verbs: [list]}
  - {apiGroups: [orchestration.aibrix.ai], resources: [rayclusterfleets, rayclusterreplicasets], verbs: [list]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims, nodepools], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [bulkhead.dev], resources: [inferencereservations, burstpools, breakglassborrows], verbs: [list]}
