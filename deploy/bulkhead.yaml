# Generated from charts/bulkhead by `make generate`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: bulkhead-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Source: bulkhead/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bulkhead
  namespace: "bulkhead-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead
      app.kubernetes.io/instance: "bulkhead"

---
# Source: bulkhead/templates/operator-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bulkhead
  namespace: "bulkhead-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
---
# Source: bulkhead/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/instance: bulkhead
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/version: 0.3.0
  name: breakglassborrows.bulkhead.dev
spec:
  group: bulkhead.dev
  names:
    categories:
    - bulkhead
    kind: BreakGlassBorrow
    plural: breakglassborrows
    shortNames:
    - bgb
    singular: breakglassborrow
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.reservation
      name: Reservation
      type: string
    - jsonPath: .spec.gpus
      name: GPUs
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.requestedBy
      name: Requester
      type: string
    - jsonPath: .status.approval.by
      name: Approver
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .status.gpus
      name: Lent
      type: integer
    - jsonPath: .status.usedGpus
      name: Used
      type: integer
    - jsonPath: .spec.minGpus
      name: Min
      priority: 1
      type: integer
    - jsonPath: .spec.burstPool
      name: Pool
      priority: 1
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A request to use a reservation's idle nodes for a bounded time.
          A second person must approve it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What is asked for. It cannot be changed.
            properties:
              burstPool:
                description: Borrows for the bulkhead-trough pods of all this pool's
                  teams, which need no label or edit.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              checkpointable:
                description: The requester's word that the work can yield at any time.
                type: boolean
              duration:
                description: How long, from activation. A closing window cuts it short.
                maxLength: 32
                pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                type: string
              extendableTo:
                description: Its pods may run on through approved extensions, up to
                  this in all. A dead operator leaves them until then.
                maxLength: 32
                pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                type: string
              extends:
                description: 'Makes an extension: the nodes of this Active borrow,
                  for `duration` from that borrow''s end.'
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              gpus:
                description: The most GPUs. They are rounded up to whole nodes, and
                  charged so.
                maximum: 1000000
                minimum: 1
                type: integer
              minGpus:
                description: The fewest GPUs with which the loan starts; gpus unless
                  set. With 0 it outlasts a recall of all its nodes.
                maximum: 1000000
                minimum: 0
                type: integer
              reason:
                description: Why, for the approver and the record.
                maxLength: 1024
                minLength: 1
                type: string
              repeatUntil:
                description: 'Makes a standing borrow: approved once, and lent again
                  until then, in each window if there are any.'
                format: date-time
                type: string
              requestedBy:
                description: The Kubernetes user who asks, as `kubectl auth whoami`
                  prints it.
                maxLength: 320
                minLength: 1
                type: string
              reservation:
                description: The InferenceReservation to borrow from.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              startWithin:
                default: 1h
                description: A borrow that is not Active by then lapses. A standing
                  borrow need only be approved by then.
                maxLength: 32
                pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                type: string
            required:
            - reservation
            - gpus
            - duration
            - reason
            - checkpointable
            - requestedBy
            type: object
            x-kubernetes-validations:
            - message: a borrow's spec cannot be changed; create another borrow
              rule: self == oldSelf
            - message: 'checkpointable must be true: a job that cannot yield cannot
                borrow'
              rule: self.checkpointable
            - message: minGpus cannot be larger than gpus
              rule: '!has(self.minGpus) || self.minGpus <= self.gpus'
            - message: duration must be between 1s and 720h
              rule: '!has(self.duration) || (duration(self.duration) >= duration(''1s'')
                && duration(self.duration) <= duration(''720h''))'
            - message: startWithin must be between 1s and 720h
              rule: '!has(self.startWithin) || (duration(self.startWithin) >= duration(''1s'')
                && duration(self.startWithin) <= duration(''720h''))'
            - message: extendableTo must be between 1s and 720h
              rule: '!has(self.extendableTo) || (duration(self.extendableTo) >= duration(''1s'')
                && duration(self.extendableTo) <= duration(''720h''))'
            - message: extendableTo includes duration, so it cannot be shorter
              rule: '!has(self.extendableTo) || duration(self.extendableTo) >= duration(self.duration)'
            - message: set at most one of repeatUntil, extendableTo and extends
              rule: '[has(self.repeatUntil), has(self.extendableTo), has(self.extends)].filter(set,
                set).size() <= 1'
          status:
            default: {}
            description: The decision, the loan and its record.
            properties:
              approval:
                description: The second person's decision.
                properties:
                  by:
                    description: Who decided. The API server checks that it is the
                      caller.
                    maxLength: 320
                    minLength: 1
                    type: string
                  comment:
                    default: ""
                    description: A note for the record.
                    maxLength: 1024
                    type: string
                  decision:
                    description: The decision.
                    enum:
                    - Approved
                    - Denied
                    type: string
                  uid:
                    description: The borrow's metadata.uid, so that a decision cannot
                      be replayed on another.
                    maxLength: 64
                    type: string
                required:
                - decision
                - by
                - uid
                type: object
              conditions:
                description: The resource's state, aspect by aspect. Ready sums it
                  up.
                items:
                  description: One aspect of the resource's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: Why, and what to do about it, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that was judged.
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      maxLength: 64
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect.
                      maxLength: 64
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              decidedAt:
                description: When the operator saw the decision.
                format: date-time
                type: string
              expiresAt:
                description: When they are back at the latest. Written once for each
                  loan.
                format: date-time
                type: string
              extension:
                description: Set once an extension has taken over its loan.
                properties:
                  borrows:
                    description: The borrows that held the loan before, oldest first.
                      Revoking any of them ends it.
                    items:
                      type: string
                    maxItems: 32
                    type: array
                  extendableTo:
                    description: The first borrow's extendableTo.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  since:
                    description: When the first of them got the nodes. maxDuration
                      counts from then.
                    format: date-time
                    type: string
                required:
                - borrows
                - since
                type: object
              finishedAt:
                description: When the borrow finished.
                format: date-time
                type: string
              fullUntil:
                description: Until then, pods that may borrow go to their burst pool,
                  because one of them found no room on the loan.
                format: date-time
                type: string
              gpus:
                description: The GPUs on those nodes, which is what counts against
                  maxGpus.
                type: integer
              idleNodes:
                description: The nodes onto which the loan is about to grow.
                items:
                  description: A node that the loan takes once it has been idle for
                    lending.idleFor.
                  properties:
                    name:
                      description: The node.
                      type: string
                    since:
                      description: Since when serving has had no use for it.
                      format: date-time
                      type: string
                  required:
                  - name
                  - since
                  type: object
                type: array
              loan:
                description: The loan's ID. It is the value of the bulkhead.dev/loan
                  label on its nodes, unless spec.burstPool is.
                type: string
              loans:
                description: 'The loans that have ended, oldest first: one, or a standing
                  borrow''s last 32.'
                items:
                  description: A loan whose nodes are back.
                  properties:
                    gpuSeconds:
                      description: The GPU-seconds that were lent, if its size changed.
                      type: number
                    gpus:
                      description: The most GPUs that it held at once.
                      type: integer
                    nodes:
                      description: The nodes that it had at its end.
                      items:
                        type: string
                      type: array
                    reason:
                      description: Why the loan ended.
                      enum:
                      - Expired
                      - Revoked
                      - Recalled
                      - Denied
                      - Lapsed
                      - Refused
                      - Extended
                      type: string
                    reclaimSeconds:
                      description: How long the reclaim really took.
                      type: number
                    returnedAt:
                      description: When the last pod was gone.
                      format: date-time
                      type: string
                    startedAt:
                      description: When they were lent.
                      format: date-time
                      type: string
                  required:
                  - nodes
                  - gpus
                  - startedAt
                  - returnedAt
                  - reason
                  - reclaimSeconds
                  type: object
                maxItems: 32
                type: array
              nodes:
                description: The lent nodes. A finished borrow keeps them as its record.
                items:
                  type: string
                type: array
              observedGeneration:
                default: -1
                description: The generation that the operator last acted on; -1 until
                  it has seen the resource.
                type: integer
              offer:
                description: What it would get, while it waits for a decision.
                properties:
                  gpus:
                    description: The GPUs of the nodes that it would get, or 0.
                    type: integer
                  message:
                    description: The nodes, or why there are none, for the approver.
                    type: string
                required:
                - gpus
                - message
                type: object
              phase:
                default: Pending
                description: Where the borrow stands.
                enum:
                - Pending
                - Approved
                - Active
                - Reclaiming
                - Finished
                type: string
              reason:
                description: Why it is Finished.
                enum:
                - Expired
                - Revoked
                - Recalled
                - Denied
                - Lapsed
                - Refused
                - Extended
                type: string
              recalledAt:
                description: When serving last took back a part of the loan.
                format: date-time
                type: string
              recalls:
                description: The lent nodes that serving is taking back.
                items:
                  description: A node that is on its way back while the loan goes
                    on.
                  properties:
                    deadline:
                      description: When it must be empty.
                      format: date-time
                      type: string
                    message:
                      description: Why serving needs it.
                      type: string
                    node:
                      description: The node.
                      type: string
                    startedAt:
                      description: When it was recalled.
                      format: date-time
                      type: string
                  required:
                  - node
                  - message
                  - startedAt
                  - deadline
                  type: object
                type: array
              reclaim:
                description: The reclaim, once it has begun.
                properties:
                  deadline:
                    description: When the nodes must be empty.
                    format: date-time
                    type: string
                  message:
                    description: The same, for people.
                    type: string
                  reason:
                    description: Why the loan ends.
                    enum:
                    - Expired
                    - Revoked
                    - Recalled
                    - Denied
                    - Lapsed
                    - Refused
                    - Extended
                    type: string
                  startedAt:
                    description: When it began.
                    format: date-time
                    type: string
                required:
                - reason
                - message
                - startedAt
                - deadline
                type: object
              reclaimWithin:
                description: The reservation's reclaimWithin. Once nodes are lent,
                  it holds even if lending is switched off.
                maxLength: 32
                pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                type: string
              reservation:
                description: The reservation that lends, if it has succeeded the one
                  in the spec.
                type: string
              resized:
                description: Set once the loan has grown or shrunk.
                properties:
                  at:
                    description: When that was.
                    format: date-time
                    type: string
                  gpuSeconds:
                    description: The GPU-seconds that were lent until then.
                    type: number
                  mostGpus:
                    description: The most GPUs that it has held at once.
                    type: integer
                required:
                - at
                - gpuSeconds
                - mostGpus
                type: object
              resumesAt:
                description: When a recalled standing borrow gets nodes again in this
                  window, if they stay free.
                format: date-time
                type: string
              returned:
                description: The nodes that went back while others were overdue. They
                  are no longer in `nodes`.
                properties:
                  gpus:
                    description: Their GPUs.
                    type: integer
                  nodes:
                    description: The nodes.
                    items:
                      type: string
                    type: array
                required:
                - nodes
                - gpus
                type: object
              revocation:
                description: Ends the borrow early.
                properties:
                  by:
                    description: The requester or an approver. The API server checks
                      that it is the caller.
                    maxLength: 320
                    minLength: 1
                    type: string
                  comment:
                    default: ""
                    description: A note for the record.
                    maxLength: 1024
                    type: string
                required:
                - by
                type: object
              startedAt:
                description: When the nodes were lent.
                format: date-time
                type: string
              usedGpus:
                description: The part of those GPUs that its pods use.
                type: integer
            type: object
            x-kubernetes-validations:
            - message: an approval or denial is final
              rule: '!has(oldSelf.approval) || (has(self.approval) && self.approval
                == oldSelf.approval)'
            - message: a revocation is final
              rule: '!has(oldSelf.revocation) || (has(self.revocation) && self.revocation
                == oldSelf.revocation)'
            - message: expiresAt cannot move
              rule: '!has(oldSelf.expiresAt) || (has(self.expiresAt) ? self.expiresAt
                == oldSelf.expiresAt : oldSelf.phase == ''Reclaiming'' && self.phase
                == ''Approved'')'
            - message: a finished borrow stays finished
              rule: oldSelf.?phase.orValue('') != 'Finished' || self.phase == 'Finished'
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a borrow's name is a label value, so it has at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: bulkhead/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/instance: bulkhead
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/version: 0.3.0
  name: burstpools.bulkhead.dev
spec:
  group: bulkhead.dev
  names:
    categories:
    - bulkhead
    kind: BurstPool
    plural: burstpools
    shortNames:
    - bp
    singular: burstpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.nodeCount
      name: Nodes
      type: integer
    - jsonPath: .status.gpus
      name: GPUs
      type: integer
    - jsonPath: .spec.owner
      name: Owner
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: GPU nodes for training and other work that can wait, shared by
          teams under quotas.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The nodes and the teams.
            properties:
              endsAt:
                description: No GPU pod is admitted from this time on. Those that
                  run may finish.
                format: date-time
                type: string
              mode:
                default: Enforce
                description: Warn labels nodes and warns; it never taints, limits
                  or evicts.
                enum:
                - Enforce
                - Warn
                type: string
              nodes:
                default: {}
                description: The pool takes every matching GPU node that no reservation
                  holds.
                properties:
                  deviceClass:
                    description: Count the DRA devices of this DeviceClass, such as
                      gpu.nvidia.com, and not a device plugin's resource.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  fabricLabel:
                    description: A multi-node replica or loan stays within one value
                      of this node label. A replica with room in no one value still
                      starts, and TopologyHeld is then false. A burst pool with Kueue
                      gets one flavor for each value, so that a gang stays within
                      one too.
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                  productLabel:
                    default: nvidia.com/gpu.product
                    description: The node label that holds the SKU.
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                  products:
                    description: The allowed SKUs; empty means any. A reservation
                      takes a time-sliced (-SHARED) product only if it is listed.
                    items:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    maxItems: 64
                    type: array
                  resource:
                    default: nvidia.com/gpu
                    description: The extended resource that is counted, such as amd.com/gpu
                      or nvidia.com/mig-1g.10gb.
                    maxLength: 244
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                  selector:
                    default: {}
                    description: Only nodes with these labels.
                    properties:
                      matchExpressions:
                        description: Requirements that the labels must meet.
                        items:
                          description: A requirement on one label.
                          properties:
                            key:
                              description: The label.
                              maxLength: 317
                              pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                              type: string
                            operator:
                              description: How the label relates to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values, for In and NotIn.
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                type: string
                              maxItems: 1000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist
                              take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                              && size(self.values) > 0)
                        maxItems: 32
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that must be there.
                        maxProperties: 32
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: a selector cannot use bulkhead.dev/ labels, which follow
                        from it
                      rule: (!has(self.matchLabels) || self.matchLabels.all(key, !key.startsWith('bulkhead.dev/')))
                        && (!has(self.matchExpressions) || self.matchExpressions.all(e,
                        !e.key.startsWith('bulkhead.dev/')))
                type: object
                x-kubernetes-validations:
                - message: set resource or deviceClass, not both
                  rule: '!has(self.deviceClass) || !has(self.resource) || self.resource
                    == ''nvidia.com/gpu'''
                - message: to count DRA devices, set deviceClass and not resource
                  rule: '!has(self.resource) || !self.resource.startsWith(''deviceclass.resource.kubernetes.io/'')'
              onDemand:
                description: Keeps the pool shut to its teams until their work has
                  waited. Serving's overflow needs no wait.
                properties:
                  afterWaiting:
                    default: 10m
                    description: It opens when a team's GPU pod has waited this long
                      for its other pools.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  closeAfterIdle:
                    default: 15m
                    description: It shuts when no team's pod has run on it, or waited
                      for it, for this long.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  maxDuration:
                    default: 24h
                    description: It shuts to new pods after this long. Those that
                      run may finish, and it opens again only once they have.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: afterWaiting must be between 0s and 720h
                  rule: '!has(self.afterWaiting) || (duration(self.afterWaiting) >=
                    duration(''0s'') && duration(self.afterWaiting) <= duration(''720h''))'
                - message: closeAfterIdle must be between 1s and 720h
                  rule: '!has(self.closeAfterIdle) || (duration(self.closeAfterIdle)
                    >= duration(''1s'') && duration(self.closeAfterIdle) <= duration(''720h''))'
                - message: maxDuration must be between 1s and 8760h
                  rule: '!has(self.maxDuration) || (duration(self.maxDuration) >=
                    duration(''1s'') && duration(self.maxDuration) <= duration(''8760h''))'
              owner:
                description: Whom to ask about the pool. Refusals name the owner.
                maxLength: 253
                type: string
              provisioning:
                description: Asks the cluster's autoscaler for the nodes that waiting
                  pods need.
                properties:
                  autoscaler:
                    description: Which one provides the nodes. By default, Karpenter
                      if the cluster serves its API.
                    enum:
                    - ClusterAutoscaler
                    - Karpenter
                    type: string
                  gpusPerNode:
                    description: The size of the nodes to ask for. By default, the
                      commonest among those that match spec.nodes.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  maxNodes:
                    description: The most nodes that are asked for, or that came and
                      are not yet leaving.
                    maximum: 1000
                    minimum: 0
                    type: integer
                  waitFor:
                    default: 10m
                    description: How long a reservation waits for a new node before
                      it takes one from training. A serving pod that has no node does
                      not wait.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                required:
                - maxNodes
                type: object
                x-kubernetes-validations:
                - message: waitFor must be between 0s and 24h
                  rule: '!has(self.waitFor) || (duration(self.waitFor) >= duration(''0s'')
                    && duration(self.waitFor) <= duration(''24h''))'
              queue:
                description: The queue for gang jobs.
                properties:
                  kueue:
                    description: Use Kueue.
                    properties:
                      flavorsOnly:
                        default: false
                        description: Make ResourceFlavors alone, for those who own
                          their ClusterQueues.
                        type: boolean
                    type: object
                required:
                - kueue
                type: object
              startsAt:
                description: No GPU pod is admitted before this time.
                format: date-time
                type: string
              teamSelectors:
                description: Adds teams by their namespaces' labels. A listed team
                  keeps its own limits, and then the first match counts.
                items:
                  description: Makes a team of each namespace that has some labels.
                  properties:
                    guaranteedGpus:
                      default: 0
                      description: How many of maxGpus the team gets back from other
                        teams when it asks. This needs queue.kueue.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    maxGpus:
                      description: The most GPUs that the pods of each namespace may
                        ask for at once, borrowed ones aside.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    mustFinishGpus:
                      default: 0
                      description: How many of those may run as bulkhead-must-finish,
                        which preempts other training.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    namespaceSelector:
                      description: The teams' namespaces. Whoever may label a namespace
                        may then add a team.
                      properties:
                        matchExpressions:
                          description: Requirements that the labels must meet.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label.
                                maxLength: 317
                                pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              operator:
                                description: How the label relates to the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values, for In and NotIn.
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                  type: string
                                maxItems: 1000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist
                                take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                                && size(self.values) > 0)
                          maxItems: 32
                          type: array
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          description: Labels that must be there.
                          maxProperties: 32
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: an empty selector would match every namespace; name
                          at least one label
                        rule: (has(self.matchLabels) && size(self.matchLabels) > 0)
                          || (has(self.matchExpressions) && size(self.matchExpressions)
                          > 0)
                  required:
                  - namespaceSelector
                  - maxGpus
                  type: object
                  x-kubernetes-validations:
                  - message: mustFinishGpus is a share of maxGpus, so it cannot be
                      larger
                    rule: self.mustFinishGpus <= self.maxGpus
                  - message: guaranteedGpus is a share of maxGpus, so it cannot be
                      larger
                    rule: self.guaranteedGpus <= self.maxGpus
                maxItems: 16
                type: array
              teams:
                description: The namespaces that may use the pool.
                items:
                  description: A namespace that may use the pool, and its limits.
                  properties:
                    guaranteedGpus:
                      default: 0
                      description: How many of maxGpus the team gets back from other
                        teams when it asks. This needs queue.kueue.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    maxGpus:
                      description: The most GPUs that its pods may ask for at once,
                        borrowed ones aside.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    mustFinishGpus:
                      default: 0
                      description: How many of those may run as bulkhead-must-finish,
                        which preempts other training.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    namespace:
                      description: The team's namespace.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - namespace
                  - maxGpus
                  type: object
                  x-kubernetes-validations:
                  - message: mustFinishGpus is a share of maxGpus, so it cannot be
                      larger
                    rule: self.mustFinishGpus <= self.maxGpus
                  - message: guaranteedGpus is a share of maxGpus, so it cannot be
                      larger
                    rule: self.guaranteedGpus <= self.maxGpus
                maxItems: 500
                type: array
                x-kubernetes-list-map-keys:
                - namespace
                x-kubernetes-list-type: map
            type: object
            x-kubernetes-validations:
            - message: onDemand needs an owner, who answers for what the pool costs
              rule: '!has(self.onDemand) || (has(self.owner) && self.owner != '''')'
            - message: 'onDemand opens for pods that wait, and a queue holds jobs
                back before they have pods: set one of the two'
              rule: '!has(self.onDemand) || !has(self.queue)'
            - message: endsAt must be after startsAt
              rule: '!has(self.startsAt) || !has(self.endsAt) || self.startsAt < self.endsAt'
            - message: a placeholder pod cannot ask an autoscaler for DRA devices;
                remove provisioning or nodes.deviceClass
              rule: '!has(self.provisioning) || !has(self.nodes) || !has(self.nodes.deviceClass)'
            - message: 'guaranteedGpus is kept by Kueue''s queues, which take GPUs
                back from other teams: set queue.kueue, without flavorsOnly, or remove
                it'
              rule: (has(self.queue) && !self.queue.kueue.flavorsOnly) || ((!has(self.teams)
                || self.teams.all(team, team.guaranteedGpus == 0)) && (!has(self.teamSelectors)
                || self.teamSelectors.all(team, team.guaranteedGpus == 0)))
            - message: Bulkhead's Kueue objects cannot limit DRA devices; remove queue
                or nodes.deviceClass
              rule: '!has(self.queue) || !has(self.nodes) || !has(self.nodes.deviceClass)'
          status:
            default: {}
            description: What the pool holds now.
            properties:
              conditions:
                description: The resource's state, aspect by aspect. Ready sums it
                  up.
                items:
                  description: One aspect of the resource's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: Why, and what to do about it, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that was judged.
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      maxLength: 64
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect.
                      maxLength: 64
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              episodes:
                description: With onDemand, the last 16 times that it was open, oldest
                  first.
                items:
                  description: One time that an on-demand pool was open.
                  properties:
                    cause:
                      description: The pod that had waited, and for how long.
                      maxLength: 1024
                      type: string
                    countedAt:
                      description: 'When gpuHours was last brought up to date: at
                        each change of gpus, and every five minutes.'
                      format: date-time
                      type: string
                    endedAt:
                      description: When it shut.
                      format: date-time
                      type: string
                    gpuHours:
                      default: 0
                      description: The GPU-hours that they held until countedAt, with
                        those of pods that ran on after the end.
                      type: number
                    gpus:
                      default: 0
                      description: The GPUs that the teams' pods hold on the pool.
                      type: integer
                    idleSince:
                      description: Set while it is open and nothing runs or waits.
                      format: date-time
                      type: string
                    owner:
                      description: The pool's owner at the time.
                      type: string
                    reason:
                      description: Why it shut.
                      enum:
                      - Idle
                      - MaxDuration
                      - SpecChanged
                      type: string
                    startedAt:
                      description: When it opened.
                      format: date-time
                      type: string
                    team:
                      description: That pod's namespace.
                      type: string
                  required:
                  - startedAt
                  - cause
                  - team
                  - owner
                  - countedAt
                  type: object
                type: array
              gpus:
                default: 0
                description: The usable GPUs on them.
                type: integer
              namespaces:
                description: 'The namespaces that belong to the pool: those that it
                  lists or selects, less any lost in a conflict.'
                items:
                  type: string
                type: array
              nodeCount:
                default: 0
                description: How many nodes it holds.
                type: integer
              nodes:
                description: The nodes that the pool holds.
                items:
                  type: string
                type: array
              observedGeneration:
                default: -1
                description: The generation that the operator last acted on; -1 until
                  it has seen the resource.
                type: integer
              provisioning:
                description: What was asked of the autoscaler, and what came.
                properties:
                  askedNodes:
                    default: 0
                    description: The nodes that are being asked for.
                    type: integer
                  cancelled:
                    description: The requests that were withdrawn in the last 15 minutes.
                      A node that still comes for one is counted.
                    properties:
                      count:
                        description: How often.
                        type: integer
                      lastTime:
                        description: When it last happened.
                        format: date-time
                        type: string
                    required:
                    - count
                    - lastTime
                    type: object
                  lastArrival:
                    description: When the latest one came, since then.
                    format: date-time
                    type: string
                  nodes:
                    description: The nodes that came and are not leaving. They count
                      against maxNodes, and have the annotation bulkhead.dev/provisioned-for.
                    items:
                      type: string
                    type: array
                  since:
                    description: Since when the pool has wanted more nodes.
                    format: date-time
                    type: string
                  startingNodes:
                    description: Those of them that are not in use yet. None is asked
                      for again until ten minutes after lastArrival.
                    items:
                      type: string
                    type: array
                  unused:
                    description: How often nodes came and were of no use. Each time
                      doubles the pause before the next request.
                    properties:
                      count:
                        description: How often.
                        type: integer
                      lastTime:
                        description: When it last happened.
                        format: date-time
                        type: string
                    required:
                    - count
                    - lastTime
                    type: object
                type: object
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a pool's name is a label value, so it has at most 63 characters
            of a-z, 0-9, - and .
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: bulkhead/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/instance: bulkhead
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/version: 0.3.0
  name: inferencereservations.bulkhead.dev
spec:
  group: bulkhead.dev
  names:
    categories:
    - bulkhead
    kind: InferenceReservation
    plural: inferencereservations
    shortNames:
    - ir
    singular: inferencereservation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.nodeCount
      name: Nodes
      type: integer
    - jsonPath: .status.gpus
      name: GPUs
      type: integer
    - jsonPath: .status.requiredGpus
      name: Required
      type: integer
    - jsonPath: .status.conditions[?(@.type=="ServingReady")].status
      name: Serving
      type: string
    - jsonPath: .status.conditions[?(@.type=="FailoverReady")].status
      name: Failover
      type: string
    - jsonPath: .status.lendableGpus
      name: Lendable
      type: integer
    - jsonPath: .status.lentGpus
      name: Lent
      type: integer
    - jsonPath: .status.borrowedGpus
      name: Borrowed
      type: integer
    - jsonPath: .status.finishingGpus
      name: Finishing
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: GPU nodes held for one SLA class of serving, with a spare. Training
          reaches them only through a borrow.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What serving needs, and who may borrow it.
            properties:
              discovery:
                description: Makes the reservation follow the GPU workloads of its
                  namespaces.
                properties:
                  maxGpus:
                    description: The most that their demand may reserve, before failover.
                      Entries of spec.workloads are reserved even past it.
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  shrinkAfter:
                    default: 30m
                    description: How long demand must stay lower before the reservation
                      shrinks. It grows at once.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  surge:
                    default: Needed
                    description: The room that is reserved for rollouts. Needed is
                      one replica of a workload whose rollout could not move without
                      it, and none otherwise. Full is all of maxSurge.
                    enum:
                    - Needed
                    - Full
                    type: string
                required:
                - maxGpus
                type: object
                x-kubernetes-validations:
                - message: shrinkAfter must be between 0s and 720h
                  rule: '!has(self.shrinkAfter) || (duration(self.shrinkAfter) >=
                    duration(''0s'') && duration(self.shrinkAfter) <= duration(''720h''))'
              failover:
                default: {}
                description: The failure that the reservation must absorb.
                properties:
                  count:
                    default: 1
                    description: How many fail at once. 0 keeps no spare.
                    maximum: 100
                    minimum: 0
                    type: integer
                  replaceAfter:
                    description: The longest that serving pods stay on a node that
                      is NotReady or unreachable. Kubernetes' default is 5m.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  topologyKey:
                    description: For Zone, the node label that names the zone; topology.kubernetes.io/zone
                      unless set.
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                  unit:
                    default: Node
                    description: What fails.
                    enum:
                    - Replica
                    - Node
                    - Zone
                    type: string
                type: object
                x-kubernetes-validations:
                - message: replaceAfter must be between 0s and 5m
                  rule: '!has(self.replaceAfter) || (duration(self.replaceAfter) >=
                    duration(''0s'') && duration(self.replaceAfter) <= duration(''5m''))'
                - message: 'topologyKey is for unit: Zone alone'
                  rule: '!has(self.topologyKey) || self.unit == ''Zone'''
              healing:
                default: {}
                description: How a node that is out is replaced.
                properties:
                  after:
                    default: 30s
                    description: How long a node is NotReady or short of GPUs before
                      it is replaced.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  afterCordon:
                    default: 30m
                    description: 'The same for a cordoned node: maintenance, which
                      the spare should cover.'
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  drainWithin:
                    default: 2m
                    description: The most that training gets to leave a node, once
                      it is evicted.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  finishWithin:
                    default: 24h
                    description: How long training may go on running on a node that
                      is taken, unless serving needs its room. 0s empties the node
                      at once.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: after must be between 0s and 720h
                  rule: '!has(self.after) || (duration(self.after) >= duration(''0s'')
                    && duration(self.after) <= duration(''720h''))'
                - message: afterCordon must be between 0s and 720h
                  rule: '!has(self.afterCordon) || (duration(self.afterCordon) >=
                    duration(''0s'') && duration(self.afterCordon) <= duration(''720h''))'
                - message: drainWithin must be between 0s and 24h
                  rule: '!has(self.drainWithin) || (duration(self.drainWithin) >=
                    duration(''0s'') && duration(self.drainWithin) <= duration(''24h''))'
                - message: finishWithin must be between 0s and 720h
                  rule: '!has(self.finishWithin) || (duration(self.finishWithin) >=
                    duration(''0s'') && duration(self.finishWithin) <= duration(''720h''))'
              lending:
                description: The terms on which idle nodes may be borrowed. Absent,
                  nothing is ever lent.
                properties:
                  idleFor:
                    default: 2m
                    description: How long serving must do without a node before a
                      loan grows onto it.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  maxDuration:
                    default: 8h
                    description: The longest loan.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  maxGpus:
                    description: The most GPUs on loan at once, counted in whole nodes.
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  maxRepeat:
                    description: Allows standing borrows, for this long.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  outsideWindows:
                    default: Deny
                    description: Allow lets a one-off borrow run at any hour.
                    enum:
                    - Deny
                    - Allow
                    type: string
                  reclaimWithin:
                    default: 1m
                    description: How soon after a revocation or recall the nodes are
                      empty, and so a borrower's longest grace period.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  to:
                    description: The namespaces that may borrow.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 500
                    type: array
                    x-kubernetes-list-type: set
                  toPools:
                    description: The burst pools for whose trough work a borrow may
                      be made. This needs mutating admission policies.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: set
                  windows:
                    description: When nodes may be lent; empty means at any hour.
                    items:
                      description: Hours in which nodes may be lent. A window belongs
                        to the day on which it starts.
                      properties:
                        days:
                          default:
                          - Mon
                          - Tue
                          - Wed
                          - Thu
                          - Fri
                          - Sat
                          - Sun
                          description: The days on which it starts.
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                        end:
                          description: The local time at which it closes; on the next
                            day, unless that is later than start.
                          maxLength: 5
                          pattern: ^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$
                          type: string
                        start:
                          description: The local time at which it opens, as "22:00".
                          maxLength: 5
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          default: UTC
                          description: An IANA time zone, such as Europe/Berlin.
                          maxLength: 64
                          minLength: 1
                          type: string
                      required:
                      - start
                      - end
                      type: object
                      x-kubernetes-validations:
                      - message: timeZone must be an IANA time zone, such as Europe/Berlin
                        rule: self.timeZone != 'Local' && !self.timeZone.contains(':')
                          && timestamp('2026-01-01T00:00:00Z').getHours(self.timeZone)
                          >= 0
                    maxItems: 16
                    type: array
                  withoutPreemption:
                    default: Deny
                    description: 'Allow lends DRA devices, and lends to a burst pool,
                      although kube-scheduler cannot preempt for serving: with the
                      operator dead, the nodes return only when the loan expires.'
                    enum:
                    - Deny
                    - Allow
                    type: string
                required:
                - maxGpus
                type: object
                x-kubernetes-validations:
                - message: name who may borrow, in to or toPools
                  rule: (has(self.to) && size(self.to) > 0) || (has(self.toPools)
                    && size(self.toPools) > 0)
                - message: idleFor must be between 0s and 24h
                  rule: '!has(self.idleFor) || (duration(self.idleFor) >= duration(''0s'')
                    && duration(self.idleFor) <= duration(''24h''))'
                - message: maxDuration must be between 1s and 720h
                  rule: '!has(self.maxDuration) || (duration(self.maxDuration) >=
                    duration(''1s'') && duration(self.maxDuration) <= duration(''720h''))'
                - message: reclaimWithin must be between 1s and 1h
                  rule: '!has(self.reclaimWithin) || (duration(self.reclaimWithin)
                    >= duration(''1s'') && duration(self.reclaimWithin) <= duration(''1h''))'
                - message: maxRepeat must be between 1s and 8784h
                  rule: '!has(self.maxRepeat) || (duration(self.maxRepeat) >= duration(''1s'')
                    && duration(self.maxRepeat) <= duration(''8784h''))'
              limit:
                description: A hard cap on serving's pods. Without it or an overflow,
                  the quota is only a backstop.
                properties:
                  maxGpus:
                    description: The most GPUs that the serving pods of all the namespaces
                      may ask for, with those that wait or are leaving.
                    maximum: 1000000
                    minimum: 0
                    type: integer
                required:
                - maxGpus
                type: object
              mode:
                default: Enforce
                description: Warn labels nodes and warns; it never taints, limits
                  or evicts.
                enum:
                - Enforce
                - Warn
                type: string
              namespaceSelector:
                description: Adds the namespaces that have these labels. Whoever may
                  label a namespace may then make it a serving one.
                properties:
                  matchExpressions:
                    description: Requirements that the labels must meet.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values, for In and NotIn.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 1000
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must be there.
                    maxProperties: 32
                    type: object
                type: object
                x-kubernetes-validations:
                - message: an empty selector would match every namespace; name at
                    least one label
                  rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions)
                    && size(self.matchExpressions) > 0)
              namespaces:
                description: The serving namespaces. With none and no selector, it
                  is a strategic reserve, which only a borrow opens.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 500
                type: array
                x-kubernetes-list-type: set
              nodes:
                default: {}
                description: Which nodes the reservation may hold.
                properties:
                  deviceClass:
                    description: Count the DRA devices of this DeviceClass, such as
                      gpu.nvidia.com, and not a device plugin's resource.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  fabricLabel:
                    description: A multi-node replica or loan stays within one value
                      of this node label. A replica with room in no one value still
                      starts, and TopologyHeld is then false. A burst pool with Kueue
                      gets one flavor for each value, so that a gang stays within
                      one too.
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                  productLabel:
                    default: nvidia.com/gpu.product
                    description: The node label that holds the SKU.
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                  products:
                    description: The allowed SKUs; empty means any. A reservation
                      takes a time-sliced (-SHARED) product only if it is listed.
                    items:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    maxItems: 64
                    type: array
                  resource:
                    default: nvidia.com/gpu
                    description: The extended resource that is counted, such as amd.com/gpu
                      or nvidia.com/mig-1g.10gb.
                    maxLength: 244
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                  selector:
                    default: {}
                    description: Only nodes with these labels.
                    properties:
                      matchExpressions:
                        description: Requirements that the labels must meet.
                        items:
                          description: A requirement on one label.
                          properties:
                            key:
                              description: The label.
                              maxLength: 317
                              pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                              type: string
                            operator:
                              description: How the label relates to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values, for In and NotIn.
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                type: string
                              maxItems: 1000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist
                              take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                              && size(self.values) > 0)
                        maxItems: 32
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that must be there.
                        maxProperties: 32
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: a selector cannot use bulkhead.dev/ labels, which follow
                        from it
                      rule: (!has(self.matchLabels) || self.matchLabels.all(key, !key.startsWith('bulkhead.dev/')))
                        && (!has(self.matchExpressions) || self.matchExpressions.all(e,
                        !e.key.startsWith('bulkhead.dev/')))
                type: object
                x-kubernetes-validations:
                - message: set resource or deviceClass, not both
                  rule: '!has(self.deviceClass) || !has(self.resource) || self.resource
                    == ''nvidia.com/gpu'''
                - message: to count DRA devices, set deviceClass and not resource
                  rule: '!has(self.resource) || !self.resource.startsWith(''deviceclass.resource.kubernetes.io/'')'
              overflow:
                description: Lets replicas above the floor run on a burst pool.
                properties:
                  burstPool:
                    description: The BurstPool.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  maxGpus:
                    description: The most GPUs that serving takes there.
                    maximum: 1000000
                    minimum: 0
                    type: integer
                required:
                - burstPool
                - maxGpus
                type: object
              placement:
                description: Pack fills the fewest nodes, so that the others can be
                  lent. Unchanged, the default, leaves it to Kubernetes.
                enum:
                - Unchanged
                - Pack
                type: string
              precedence:
                default: 0
                description: When GPUs run short, the higher is filled first, with
                  idle nodes of a lower one if need be.
                maximum: 1000000
                minimum: -1000000
                type: integer
              provisioning:
                description: Asks the cluster's autoscaler for the nodes that are
                  short.
                properties:
                  autoscaler:
                    description: Which one provides the nodes. By default, Karpenter
                      if the cluster serves its API.
                    enum:
                    - ClusterAutoscaler
                    - Karpenter
                    type: string
                  gpusPerNode:
                    description: The size of the nodes to ask for. By default, the
                      commonest among those that match spec.nodes.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  maxNodes:
                    description: The most nodes that are asked for, or that came and
                      are not yet leaving.
                    maximum: 1000
                    minimum: 0
                    type: integer
                  waitFor:
                    default: 10m
                    description: How long a reservation waits for a new node before
                      it takes one from training. A serving pod that has no node does
                      not wait.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                required:
                - maxNodes
                type: object
                x-kubernetes-validations:
                - message: waitFor must be between 0s and 24h
                  rule: '!has(self.waitFor) || (duration(self.waitFor) >= duration(''0s'')
                    && duration(self.waitFor) <= duration(''24h''))'
              schedule:
                description: Floors for known dates.
                items:
                  description: Demand that is known to come, such as a launch.
                  properties:
                    endsAt:
                      description: When its workloads stop being floors, and lending
                        may resume.
                      format: date-time
                      type: string
                    name:
                      description: A name for it, unique in the schedule.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    prepare:
                      default: 1h
                      description: How long before startsAt the nodes are reserved.
                        They are reserved sooner if healing.drainWithin needs it.
                      maxLength: 32
                      pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                      type: string
                    startsAt:
                      description: By then the reservation's nodes hold no training
                        and no loan.
                      format: date-time
                      type: string
                    workloads:
                      description: The floors for that time, like those of spec.workloads.
                        Where a name is in both, the larger counts.
                      items:
                        description: One thing that sits on the reservation, at its
                          peak.
                        properties:
                          gpusPerReplica:
                            description: The GPUs of one replica, over all of its
                              pods.
                            maximum: 4096
                            minimum: 1
                            type: integer
                          maxSurge:
                            default: 0
                            description: The extra replicas of a rolling update.
                            maximum: 50000
                            minimum: 0
                            type: integer
                          name:
                            description: A name for it, unique in the reservation.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          podsPerReplica:
                            default: 1
                            description: More than 1 for a replica that spans nodes.
                            maximum: 512
                            minimum: 1
                            type: integer
                          replicas:
                            description: Its replicas at the peak.
                            maximum: 50000
                            minimum: 0
                            type: integer
                          role:
                            default: Serving
                            description: What it is for. Every role is reserved alike;
                              status sums the silent loads, all but Serving, apart.
                            enum:
                            - Serving
                            - Canary
                            - Eval
                            - Embedding
                            - Guard
                            type: string
                        required:
                        - name
                        - replicas
                        - gpusPerReplica
                        type: object
                        x-kubernetes-validations:
                        - message: gpusPerReplica must divide evenly among podsPerReplica
                          rule: self.podsPerReplica < 1 || self.gpusPerReplica % self.podsPerReplica
                            == 0
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - startsAt
                  - endsAt
                  - workloads
                  type: object
                  x-kubernetes-validations:
                  - message: prepare must be between 0s and 720h
                    rule: '!has(self.prepare) || (duration(self.prepare) >= duration(''0s'')
                      && duration(self.prepare) <= duration(''720h''))'
                  - message: endsAt must be after startsAt
                    rule: self.startsAt < self.endsAt
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              workloads:
                description: Everything that sits on the reservation, at its peak.
                  With discovery these are optional, and an entry with a workload's
                  name is that workload's floor.
                items:
                  description: One thing that sits on the reservation, at its peak.
                  properties:
                    gpusPerReplica:
                      description: The GPUs of one replica, over all of its pods.
                      maximum: 4096
                      minimum: 1
                      type: integer
                    maxSurge:
                      default: 0
                      description: The extra replicas of a rolling update.
                      maximum: 50000
                      minimum: 0
                      type: integer
                    name:
                      description: A name for it, unique in the reservation.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    podsPerReplica:
                      default: 1
                      description: More than 1 for a replica that spans nodes.
                      maximum: 512
                      minimum: 1
                      type: integer
                    replicas:
                      description: Its replicas at the peak.
                      maximum: 50000
                      minimum: 0
                      type: integer
                    role:
                      default: Serving
                      description: What it is for. Every role is reserved alike; status
                        sums the silent loads, all but Serving, apart.
                      enum:
                      - Serving
                      - Canary
                      - Eval
                      - Embedding
                      - Guard
                      type: string
                  required:
                  - name
                  - replicas
                  - gpusPerReplica
                  type: object
                  x-kubernetes-validations:
                  - message: gpusPerReplica must divide evenly among podsPerReplica
                    rule: self.podsPerReplica < 1 || self.gpusPerReplica % self.podsPerReplica
                      == 0
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
            x-kubernetes-validations:
            - message: list at least one entry in workloads, or set discovery
              rule: has(self.discovery) || (has(self.workloads) && size(self.workloads)
                > 0)
            - message: a placeholder pod cannot ask an autoscaler for DRA devices;
                remove provisioning or nodes.deviceClass
              rule: '!has(self.provisioning) || !has(self.nodes) || !has(self.nodes.deviceClass)'
            - message: 'kube-scheduler cannot preempt for DRA devices, so with the
                operator dead a lent node returns only when its loan expires; to accept
                that, set lending.withoutPreemption: Allow'
              rule: '!has(self.lending) || !has(self.nodes) || !has(self.nodes.deviceClass)
                || self.lending.withoutPreemption == ''Allow'''
          status:
            default: {}
            description: What the reservation holds now.
            properties:
              borrowedGpus:
                default: 0
                description: The part of lentGpus that borrowers' pods use.
                type: integer
              conditions:
                description: The resource's state, aspect by aspect. Ready sums it
                  up.
                items:
                  description: One aspect of the resource's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: Why, and what to do about it, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that was judged.
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      maxLength: 64
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect.
                      maxLength: 64
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              finishing:
                description: The nodes of those GPUs.
                items:
                  description: A node that was taken from another pool, and still
                    runs the work that was there.
                  properties:
                    gpus:
                      description: The GPUs that the work holds.
                      type: integer
                    name:
                      description: The node.
                      type: string
                    since:
                      description: When the node was reserved.
                      format: date-time
                      type: string
                    until:
                      description: When the work is evicted, unless serving needs
                        its room sooner.
                      format: date-time
                      type: string
                    work:
                      description: The workloads, each as its namespace and name.
                      type: string
                  required:
                  - name
                  - gpus
                  - work
                  - since
                  - until
                  type: object
                type: array
              finishingGpus:
                default: 0
                description: The GPUs that are reserved, and still run the training
                  that was there.
                type: integer
              gpus:
                default: 0
                description: The usable GPUs on them.
                type: integer
              leavingNamespaces:
                description: Namespaces that left the spec while their pods still
                  serve here. Those pods are not evicted.
                items:
                  type: string
                type: array
              lendableGpus:
                default: 0
                description: The GPUs that could be lent now, windows aside.
                type: integer
              lentGpus:
                default: 0
                description: The GPUs on loan.
                type: integer
              namespaces:
                description: 'The namespaces that belong to the pool: those that it
                  lists or selects, less any lost in a conflict.'
                items:
                  type: string
                type: array
              nodeCount:
                default: 0
                description: How many nodes it holds.
                type: integer
              nodes:
                description: The nodes that the pool holds.
                items:
                  type: string
                type: array
              observedGeneration:
                default: -1
                description: The generation that the operator last acted on; -1 until
                  it has seen the resource.
                type: integer
              provisioning:
                description: What was asked of the autoscaler, and what came.
                properties:
                  askedNodes:
                    default: 0
                    description: The nodes that are being asked for.
                    type: integer
                  cancelled:
                    description: The requests that were withdrawn in the last 15 minutes.
                      A node that still comes for one is counted.
                    properties:
                      count:
                        description: How often.
                        type: integer
                      lastTime:
                        description: When it last happened.
                        format: date-time
                        type: string
                    required:
                    - count
                    - lastTime
                    type: object
                  lastArrival:
                    description: When the latest one came, since then.
                    format: date-time
                    type: string
                  nodes:
                    description: The nodes that came and are not leaving. They count
                      against maxNodes, and have the annotation bulkhead.dev/provisioned-for.
                    items:
                      type: string
                    type: array
                  since:
                    description: Since when the pool has wanted more nodes.
                    format: date-time
                    type: string
                  startingNodes:
                    description: Those of them that are not in use yet. None is asked
                      for again until ten minutes after lastArrival.
                    items:
                      type: string
                    type: array
                  unused:
                    description: How often nodes came and were of no use. Each time
                      doubles the pause before the next request.
                    properties:
                      count:
                        description: How often.
                        type: integer
                      lastTime:
                        description: When it last happened.
                        format: date-time
                        type: string
                    required:
                    - count
                    - lastTime
                    type: object
                type: object
              renewal:
                description: The Karpenter nodes that have drifted or will expire,
                  in the order of their renewal; at most the first 100.
                items:
                  description: A reserved node that has drifted or will expire.
                  properties:
                    cause:
                      description: Why it is to be replaced.
                      enum:
                      - Drift
                      - Expiry
                      type: string
                    dueAt:
                      description: When it drifted, or when its renewal must begin
                        for all the nodes to be renewed before they expire.
                      format: date-time
                      type: string
                    expiresAt:
                      description: When Karpenter removes it, renewed or not.
                      format: date-time
                      type: string
                    name:
                      description: The node.
                      type: string
                    startedAt:
                      description: When its renewal began. Only one node's is under
                        way at a time.
                      format: date-time
                      type: string
                  required:
                  - name
                  - cause
                  - dueAt
                  type: object
                type: array
              requiredGpus:
                default: 0
                description: The GPUs of all workloads at their peak, surge included,
                  before failover.
                type: integer
              scheduledGpus:
                default: 0
                description: The part of requiredGpus that is reserved only for spec.schedule.
                type: integer
              shares:
                description: With discovery, the room of each namespace.
                items:
                  description: The room that is kept for one namespace. The other
                    namespaces' quotas leave it free.
                  properties:
                    gpus:
                      description: The GPUs of its reserved replicas, as far as the
                        reservation has found nodes for them.
                      type: integer
                    namespace:
                      description: The namespace.
                      type: string
                  required:
                  - namespace
                  - gpus
                  type: object
                type: array
              shortfallGpus:
                default: 0
                description: The GPUs of the pods that would have no place after the
                  declared failure, for want of nodes.
                type: integer
              shrink:
                description: Set while it holds more than its workloads need.
                properties:
                  gpus:
                    description: The most that was needed since, which is what it
                      will shrink to.
                    type: integer
                  since:
                    description: When the wait began.
                    format: date-time
                    type: string
                required:
                - since
                - gpus
                type: object
              silentGpus:
                default: 0
                description: The part of requiredGpus that is canary, eval, embedding
                  and guard loads.
                type: integer
              spareNodes:
                description: The empty nodes that stand by for the declared failure.
                items:
                  type: string
                type: array
              unready:
                description: The workloads of its namespaces that are not ready; of
                  more than 1,000, those with a reason first.
                items:
                  description: A workload, with GPUs or without, that has too few
                    ready replicas or a pod in trouble.
                  properties:
                    namespace:
                      description: Its namespace.
                      type: string
                    ready:
                      default: 0
                      description: The replicas that are ready.
                      type: integer
                    reason:
                      description: Why it makes ServingReady false. Not set while
                        it is only starting.
                      maxLength: 64
                      type: string
                    since:
                      description: When it fell short, or last gained a ready pod.
                        Its progress deadline counts from then.
                      format: date-time
                      type: string
                    source:
                      description: Its kind and name, such as Deployment/router.
                      type: string
                    wanted:
                      default: 0
                      description: The replicas that it wants now.
                      type: integer
                  required:
                  - namespace
                  - source
                  - since
                  type: object
                type: array
              workloads:
                description: The GPU workloads of its namespaces; of more than 1,000,
                  those in trouble and the largest.
                items:
                  description: A GPU workload that was seen in the reservation's namespaces.
                  properties:
                    autoscaler:
                      description: The autoscaler that sets its ceiling.
                      type: string
                    gpus:
                      default: 0
                      description: The GPUs of that peak.
                      type: integer
                    gpusPerPod:
                      description: The GPUs of one pod.
                      minimum: 1
                      type: integer
                    name:
                      description: The name by which an entry of spec.workloads is
                        its floor.
                      type: string
                    namespace:
                      description: Its namespace.
                      type: string
                    peak:
                      default: 0
                      description: 'The most replicas that it could ask for: its ceiling,
                        plus the room for a rollout.'
                      type: integer
                    podsPerReplica:
                      default: 1
                      description: The GPU pods of one replica.
                      minimum: 1
                      type: integer
                    ready:
                      default: 0
                      description: The replicas that are ready. Where its controller
                        does not say, its ready pods do.
                      type: integer
                    refused:
                      default: 0
                      description: The replicas whose pods the API server refuses.
                      type: integer
                    reserved:
                      default: 0
                      description: With discovery, the replicas that the reservation
                        holds room for.
                      type: integer
                    resource:
                      description: Set if it asks for another GPU resource of the
                        nodes, such as a MIG slice. gpusPerPod then counts those.
                      type: string
                    source:
                      description: Its kind and name, such as Deployment/chat. Pods
                        stands for those with no controller.
                      type: string
                    waiting:
                      default: 0
                      description: The replicas that have no node, or are on one that
                        is down.
                      type: integer
                    wanted:
                      default: 0
                      description: The replicas that it wants now.
                      type: integer
                  required:
                  - namespace
                  - name
                  - source
                  - gpusPerPod
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a pool's name is a label value, so it has at most 63 characters
            of a-z, 0-9, - and .
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: bulkhead/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-operator
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Pods are created only as dry runs, to see that the policies are enforced and why a replica is missing.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [list, watch]
  - apiGroups: [autoscaling.internal.knative.dev, autoscaling.aibrix.ai]
    resources: [podautoscalers]
    verbs: [list, watch]
  # The owners between an autoscaler and its pods. A kind is read only while an autoscaler targets its API group.
  # For another kind, bind a ClusterRole of your own to this ServiceAccount.
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [list, watch]
  - apiGroups: [grove.io]
    resources: [podcliques, podcliquescalinggroups, podcliquesets]
    verbs: [list, watch]
  - apiGroups: [disaggregatedset.x-k8s.io]
    resources: [disaggregatedsets, disaggregatedsetrolescalers]
    verbs: [list, watch]
  - apiGroups: [orchestration.aibrix.ai]
    resources: [stormservices, rolesets, podsets, rayclusterfleets, rayclusterreplicasets]
    verbs: [list, watch]
  # A reserved node's NodeClaim is deleted shortly before it would expire, once another node has taken its place.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch, delete]
  # Their labels say whether Karpenter launches a node for a waiting pod by itself.
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list, watch]
  # To learn at once that an API has been installed.
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch, create]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    resourceNames:
      - bulkhead-serving
      - bulkhead-serving-nonpreempting
      - bulkhead-below-serving
      - bulkhead-below-serving-nonpreempting
      - bulkhead-must-finish
      - bulkhead-burst-high
      - bulkhead-burst-high-nonpreempting
      - bulkhead-burst
      - bulkhead-trough
      - bulkhead-borrowed
      - bulkhead-placeholder
    verbs: [get, update, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors, clusterqueues, localqueues]
    verbs: [get, list, watch, create, update, delete]
  # The patch is for finalizers.
  - apiGroups: [bulkhead.dev]
    resources: [inferencereservations, burstpools, breakglassborrows]
    verbs: [get, list, watch, patch]
  - apiGroups: [bulkhead.dev]
    resources: [inferencereservations/status, burstpools/status, breakglassborrows/status]
    verbs: [patch]
  # The approval policy asks for `operate`. Borrows are created only as dry runs, to see that it is enforced.
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows]
    verbs: [operate, create]
---
# Source: bulkhead/templates/user-roles.yaml
# `kubectl patch --subresource=status` reads the subresource first, so both roles may get it.
# Bind this in a team's namespace. The approval policy limits a requester's status writes to revoking.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-requester
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows/status]
    verbs: [get, patch]
---
# Source: bulkhead/templates/user-roles.yaml
# Bind this in a team's namespace. It is all that `bulkhead status -n TEAM` and `bulkhead why` read there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-team
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [""]
    resources: [pods, events, resourcequotas]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list]
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows]
    verbs: [get, list]
---
# Source: bulkhead/templates/user-roles.yaml
# Bind this cluster-wide. To limit someone to certain reservations, copy it and add resourceNames to `approve`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-approver
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
rules:
  # With these, `bulkhead status` sees whether the operator is alive.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [bulkhead-operator]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [bulkhead]
    verbs: [get]
  - apiGroups: [bulkhead.dev]
    resources: [inferencereservations, burstpools, breakglassborrows]
    verbs: [get, list, watch]
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows/status]
    verbs: [get, patch]
  - apiGroups: [bulkhead.dev]
    resources: [inferencereservations]
    verbs: [approve]
---
# Source: bulkhead/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-viewer
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  # With these, `bulkhead status` sees whether the operator is alive.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [bulkhead-operator]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [bulkhead]
    verbs: [get]
  - apiGroups: [bulkhead.dev]
    resources: [inferencereservations, burstpools, breakglassborrows]
    verbs: [get, list, watch]
---
# Source: bulkhead/templates/user-roles.yaml
# For a GitOps controller's ServiceAccount, which may then create a borrow in a person's name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-delegate
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows]
    verbs: [delegate]

---
# Source: bulkhead/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bulkhead-operator
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bulkhead-operator}
subjects:
  - {kind: ServiceAccount, name: bulkhead, namespace: "bulkhead-system"}
---
# Source: bulkhead/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bulkhead-leader
  namespace: "bulkhead-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [bulkhead]
    verbs: [get, update]
---
# Source: bulkhead/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bulkhead-leader
  namespace: "bulkhead-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bulkhead-leader}
subjects:
  - {kind: ServiceAccount, name: bulkhead, namespace: "bulkhead-system"}

---
# Source: bulkhead/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bulkhead
  namespace: "bulkhead-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.3.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead
      app.kubernetes.io/instance: "bulkhead"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: bulkhead
        app.kubernetes.io/name: bulkhead
        app.kubernetes.io/version: 0.3.0
    spec:
      serviceAccountName: bulkhead
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        # On a cluster of GPU nodes alone, the operator must fit under the taints that it wrote.
        - {key: bulkhead.dev/pool, operator: Exists, effect: NoSchedule}
        - {key: bulkhead.dev/moving, operator: Exists, effect: NoSchedule}
        - effect: NoSchedule
          key: nvidia.com/gpu
          operator: Exists
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              preference:
                matchExpressions:
                  - {key: bulkhead.dev/pool, operator: DoesNotExist}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: bulkhead
                    app.kubernetes.io/instance: "bulkhead"
      containers:
        - name: operator
          image: "bulkhead:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --namespace=bulkhead-system
            - --exempt-namespace=kube-system
            - --exempt-namespace=kube-node-lease
            - --exempt-namespace=gpu-operator
            - --exempt-namespace=nvidia-gpu-operator
            - --exempt-namespace=dra-driver-nvidia-gpu
            - --exempt-namespace=nvidia-dra-driver-gpu
            - --exempt-namespace=bulkhead-system
            - --lease-duration=15s
            - --log-level=info
            - --metrics-address=:8080
            - --health-address=:8081
          env:
            # NVIDIA's container runtime can show every GPU to a container that asks for none.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          # /livez fails when a watch or the loop is stuck, and /healthz also when status is stale.
          startupProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
# Source: bulkhead/templates/approval-policy.yaml
# The two-person rule. It ships with the chart, not from the operator, so that it is in force before any borrow exists.
# Keep dyn(): up to Kubernetes 1.33, a variable that is read without it can crash the API server as a policy loads.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bulkhead-approval
  labels:
    app.kubernetes.io/name: bulkhead
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [bulkhead.dev]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [breakglassborrows]
      - apiGroups: [bulkhead.dev]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [breakglassborrows/status]
  variables:
    - name: caller
      expression: request.userInfo.username
    - name: requester
      expression: object.spec.requestedBy
    - name: creating
      expression: request.operation == 'CREATE'
    - name: old
      expression: "!dyn(variables).creating && has(oldObject.status) ? dyn(oldObject.status) : dyn({})"
    - name: new
      expression: "!dyn(variables).creating && has(object.status) ? dyn(object.status) : dyn({})"
    - name: changed
      expression: >-
        dyn(variables).new.filter(key, !(key in dyn(variables).old) ||
        dyn(variables).old[key] != dyn(variables).new[key]) +
        dyn(variables).old.filter(key, !(key in dyn(variables).new))
    - name: deciding
      expression: "'approval' in dyn(variables).changed"
    - name: revoking
      expression: "'revocation' in dyn(variables).changed"
    - name: robots
      expression: "[\"^system:(serviceaccount:|node:|bootstrap:|kube-|anonymous$)\",\"\\\\.gserviceaccount\\\\.com$\",\"\\\\.svc\\\\.id\\\\.goog\\\\[\",\"^principal://iam\\\\.googleapis\\\\.com/.*/workloadIdentityPools/\",\"^eks:\",\":assumed-role/[^/]+/(i-[0-9a-f]{8,17}$|eks-|AWSCodeBuild-|GitHubActions$)\",\"(^|[:#])(repo:[^:]+/[^:]+:|project_path:|spiffe://|system:serviceaccount:)\"]"
    - name: mayApprove
      expression: >-
        authorizer.group('bulkhead.dev').resource('inferencereservations').name(object.spec.reservation)
        .check('approve').allowed()
    - name: borrows
      expression: authorizer.group('bulkhead.dev').resource('breakglassborrows').namespace(request.namespace)
  validations:
    - expression: >-
        !dyn(variables).creating || dyn(variables).requester == dyn(variables).caller ||
        (dyn(variables).caller.startsWith('system:serviceaccount:') &&
        !dyn(variables).robots.exists(pattern, dyn(variables).requester.matches(pattern)) &&
        dyn(variables).borrows.check('delegate').allowed())
      messageExpression: >-
        'spec.requestedBy must be your own user name, ' + dyn(variables).caller +
        '. Only a ServiceAccount with the verb delegate on breakglassborrows may name a person.'
      reason: Forbidden
    - expression: >-
        !dyn(variables).changed.exists(key, key in ['approval', 'revocation'] && key in dyn(variables).old)
      message: An approval, a denial and a revocation are final.
      reason: Forbidden
    - expression: "!dyn(variables).deciding || dyn(variables).new.approval.by == dyn(variables).caller"
      messageExpression: "'status.approval.by must be your own user name, ' + dyn(variables).caller + '.'"
      reason: Forbidden
    - expression: >-
        !dyn(variables).deciding || !dyn(variables).robots.exists(pattern, dyn(variables).caller.matches(pattern))
      message: >-
        Only a person may approve or deny a borrow, not a ServiceAccount or a user who matches the chart's
        approval.robotPatterns.
      reason: Forbidden
    - expression: "!dyn(variables).deciding || dyn(variables).caller != dyn(variables).requester"
      message: You asked for this borrow, so a second person must decide on it. To withdraw it, revoke it.
      reason: Forbidden
    - expression: "!dyn(variables).deciding || dyn(variables).new.approval.uid == object.metadata.uid"
      messageExpression: "'status.approval.uid must be the UID of this very borrow, ' + object.metadata.uid + '.'"
      reason: Forbidden
    - expression: "!dyn(variables).deciding || dyn(variables).mayApprove"
      messageExpression: >-
        'Deciding needs the verb approve on the inferencereservation ' + object.spec.reservation +
        ', which the ClusterRole bulkhead-approver gives.'
      reason: Forbidden
    - expression: "!dyn(variables).revoking || dyn(variables).new.revocation.by == dyn(variables).caller"
      messageExpression: "'status.revocation.by must be your own user name, ' + dyn(variables).caller + '.'"
      reason: Forbidden
    - expression: >-
        !dyn(variables).revoking || dyn(variables).caller == dyn(variables).requester || dyn(variables).mayApprove
      message: Only the requester or an approver may revoke a borrow.
      reason: Forbidden
    - expression: >-
        dyn(variables).changed.all(key, key in ['approval', 'revocation']) ||
        dyn(variables).borrows.check('operate').allowed()
      message: Only the operator writes a borrow's status, approval and revocation aside.
      reason: Forbidden
---
# Source: bulkhead/templates/approval-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bulkhead-approval
  labels:
    app.kubernetes.io/name: bulkhead
spec:
  policyName: bulkhead-approval
  validationActions: [Deny]
