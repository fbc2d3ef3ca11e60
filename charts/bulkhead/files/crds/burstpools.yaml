# Generated from the code by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: burstpools.bulkhead.dev
spec:
  group: bulkhead.dev
  scope: Cluster
  names:
    kind: BurstPool
    plural: burstpools
    singular: burstpool
    shortNames:
    - bp
    categories:
    - bulkhead
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Nodes
      type: integer
      jsonPath: .status.nodeCount
    - name: GPUs
      type: integer
      jsonPath: .status.gpus
    - name: Owner
      type: string
      jsonPath: .spec.owner
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: GPU nodes for training and other work that can wait, shared by teams under quotas.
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
              mode:
                enum:
                - Enforce
                - Warn
                type: string
                default: Enforce
                description: Warn labels nodes and warns; it never taints, limits or evicts.
              nodes:
                description: The pool takes every matching GPU node that no reservation holds.
                properties:
                  selector:
                    description: Only nodes with these labels.
                    properties:
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that must be there.
                        maxProperties: 32
                        type: object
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
                              enum: &id001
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
                          required: &id002
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations: &id003
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        maxItems: 32
                        type: array
                    type: object
                    x-kubernetes-validations:
                    - message: a selector cannot use bulkhead.dev/ labels, which follow from it
                      rule: (!has(self.matchLabels) || self.matchLabels.all(key, !key.startsWith('bulkhead.dev/'))) && (!has(self.matchExpressions)
                        || self.matchExpressions.all(e, !e.key.startsWith('bulkhead.dev/')))
                    default: {}
                  products:
                    description: The allowed SKUs; empty means any. A reservation takes a time-sliced (-SHARED) product only
                      if it is listed.
                    items:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    maxItems: 64
                    type: array
                  productLabel:
                    default: nvidia.com/gpu.product
                    description: The node label that holds the SKU.
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                  resource:
                    default: nvidia.com/gpu
                    description: The extended resource that is counted, such as amd.com/gpu or nvidia.com/mig-1g.10gb.
                    maxLength: 244
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                  deviceClass:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: Count the DRA devices of this DeviceClass, such as gpu.nvidia.com, and not a device plugin's
                      resource.
                  fabricLabel:
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                    description: A multi-node replica or loan stays within one value of this node label. A replica with room
                      in no one value still starts, and TopologyHeld is then false. A burst pool with Kueue gets one flavor
                      for each value, so that a gang stays within one too.
                type: object
                x-kubernetes-validations:
                - message: set resource or deviceClass, not both
                  rule: '!has(self.deviceClass) || !has(self.resource) || self.resource == ''nvidia.com/gpu'''
                - message: to count DRA devices, set deviceClass and not resource
                  rule: '!has(self.resource) || !self.resource.startsWith(''deviceclass.resource.kubernetes.io/'')'
                default: {}
              teams:
                description: The namespaces that may use the pool.
                items:
                  description: A namespace that may use the pool, and its limits.
                  properties:
                    namespace:
                      description: The team's namespace.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    maxGpus:
                      description: The most GPUs that its pods may ask for at once, borrowed ones aside.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    mustFinishGpus:
                      default: 0
                      description: How many of those may run as bulkhead-must-finish, which preempts other training.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    guaranteedGpus:
                      default: 0
                      description: How many of maxGpus the team gets back from other teams when it asks. This needs queue.kueue.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                  required:
                  - namespace
                  - maxGpus
                  type: object
                  x-kubernetes-validations:
                  - message: mustFinishGpus is a share of maxGpus, so it cannot be larger
                    rule: self.mustFinishGpus <= self.maxGpus
                  - message: guaranteedGpus is a share of maxGpus, so it cannot be larger
                    rule: self.guaranteedGpus <= self.maxGpus
                maxItems: 500
                type: array
                x-kubernetes-list-map-keys:
                - namespace
                x-kubernetes-list-type: map
              teamSelectors:
                description: Adds teams by their namespaces' labels. A listed team keeps its own limits, and then the first
                  match counts.
                items:
                  description: Makes a team of each namespace that has some labels.
                  properties:
                    namespaceSelector:
                      description: The teams' namespaces. Whoever may label a namespace may then add a team.
                      properties:
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          description: Labels that must be there.
                          maxProperties: 32
                          type: object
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
                                enum: *id001
                                type: string
                              values:
                                description: The values, for In and NotIn.
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                  type: string
                                maxItems: 1000
                                type: array
                            required: *id002
                            type: object
                            x-kubernetes-validations: *id003
                          maxItems: 32
                          type: array
                      type: object
                      x-kubernetes-validations:
                      - message: an empty selector would match every namespace; name at least one label
                        rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions)
                          > 0)
                    maxGpus:
                      description: The most GPUs that the pods of each namespace may ask for at once, borrowed ones aside.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    mustFinishGpus:
                      default: 0
                      description: How many of those may run as bulkhead-must-finish, which preempts other training.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    guaranteedGpus:
                      default: 0
                      description: How many of maxGpus the team gets back from other teams when it asks. This needs queue.kueue.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                  required:
                  - namespaceSelector
                  - maxGpus
                  type: object
                  x-kubernetes-validations:
                  - message: mustFinishGpus is a share of maxGpus, so it cannot be larger
                    rule: self.mustFinishGpus <= self.maxGpus
                  - message: guaranteedGpus is a share of maxGpus, so it cannot be larger
                    rule: self.guaranteedGpus <= self.maxGpus
                maxItems: 16
                type: array
              owner:
                maxLength: 253
                type: string
                description: Whom to ask about the pool. Refusals name the owner.
              startsAt:
                format: date-time
                type: string
                description: No GPU pod is admitted before this time.
              endsAt:
                format: date-time
                type: string
                description: No GPU pod is admitted from this time on. Those that run may finish.
              queue:
                description: The queue for gang jobs.
                properties:
                  kueue:
                    description: Use Kueue.
                    properties:
                      flavorsOnly:
                        default: false
                        description: Make ResourceFlavors alone, for those who own their ClusterQueues.
                        type: boolean
                    type: object
                required:
                - kueue
                type: object
              provisioning:
                description: Asks the cluster's autoscaler for the nodes that waiting pods need.
                properties:
                  maxNodes:
                    description: The most nodes that are asked for, or that came and are not yet leaving.
                    maximum: 1000
                    minimum: 0
                    type: integer
                  waitFor:
                    default: 10m
                    description: How long a reservation waits for a new node before it takes one from training. A serving
                      pod that has no node does not wait.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  gpusPerNode:
                    maximum: 1000000
                    minimum: 1
                    type: integer
                    description: The size of the nodes to ask for. By default, the commonest among those that match spec.nodes.
                  autoscaler:
                    enum:
                    - ClusterAutoscaler
                    - Karpenter
                    type: string
                    description: Which one provides the nodes. By default, Karpenter if the cluster serves its API.
                required:
                - maxNodes
                type: object
                x-kubernetes-validations:
                - message: waitFor must be between 0s and 24h
                  rule: '!has(self.waitFor) || (duration(self.waitFor) >= duration(''0s'') && duration(self.waitFor) <= duration(''24h''))'
              onDemand:
                description: Keeps the pool shut to its teams until their work has waited. Serving's overflow needs no wait.
                properties:
                  afterWaiting:
                    default: 10m
                    description: It opens when a team's GPU pod has waited this long for its other pools.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  closeAfterIdle:
                    default: 15m
                    description: It shuts when no team's pod has run on it, or waited for it, for this long.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  maxDuration:
                    default: 24h
                    description: It shuts to new pods after this long. Those that run may finish, and it opens again only
                      once they have.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: afterWaiting must be between 0s and 720h
                  rule: '!has(self.afterWaiting) || (duration(self.afterWaiting) >= duration(''0s'') && duration(self.afterWaiting)
                    <= duration(''720h''))'
                - message: closeAfterIdle must be between 1s and 720h
                  rule: '!has(self.closeAfterIdle) || (duration(self.closeAfterIdle) >= duration(''1s'') && duration(self.closeAfterIdle)
                    <= duration(''720h''))'
                - message: maxDuration must be between 1s and 8760h
                  rule: '!has(self.maxDuration) || (duration(self.maxDuration) >= duration(''1s'') && duration(self.maxDuration)
                    <= duration(''8760h''))'
            type: object
            x-kubernetes-validations:
            - message: onDemand needs an owner, who answers for what the pool costs
              rule: '!has(self.onDemand) || (has(self.owner) && self.owner != '''')'
            - message: 'onDemand opens for pods that wait, and a queue holds jobs back before they have pods: set one of the
                two'
              rule: '!has(self.onDemand) || !has(self.queue)'
            - message: endsAt must be after startsAt
              rule: '!has(self.startsAt) || !has(self.endsAt) || self.startsAt < self.endsAt'
            - message: a placeholder pod cannot ask an autoscaler for DRA devices; remove provisioning or nodes.deviceClass
              rule: '!has(self.provisioning) || !has(self.nodes) || !has(self.nodes.deviceClass)'
            - message: 'guaranteedGpus is kept by Kueue''s queues, which take GPUs back from other teams: set queue.kueue,
                without flavorsOnly, or remove it'
              rule: (has(self.queue) && !self.queue.kueue.flavorsOnly) || ((!has(self.teams) || self.teams.all(team, team.guaranteedGpus
                == 0)) && (!has(self.teamSelectors) || self.teamSelectors.all(team, team.guaranteedGpus == 0)))
            - message: Bulkhead's Kueue objects cannot limit DRA devices; remove queue or nodes.deviceClass
              rule: '!has(self.queue) || !has(self.nodes) || !has(self.nodes.deviceClass)'
          status:
            properties:
              observedGeneration:
                default: -1
                description: The generation that the operator last acted on; -1 until it has seen the resource.
                type: integer
              conditions:
                description: The resource's state, aspect by aspect. Ready sums it up.
                items:
                  description: One aspect of the resource's state.
                  properties:
                    type:
                      description: The aspect.
                      maxLength: 64
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word for programs.
                      maxLength: 64
                      type: string
                    message:
                      default: ''
                      description: Why, and what to do about it, for people.
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that was judged.
                      type: integer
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
              nodes:
                description: The nodes that the pool holds.
                items:
                  type: string
                type: array
              nodeCount:
                default: 0
                description: How many nodes it holds.
                type: integer
              gpus:
                default: 0
                description: The usable GPUs on them.
                type: integer
              provisioning:
                description: What was asked of the autoscaler, and what came.
                properties:
                  askedNodes:
                    default: 0
                    description: The nodes that are being asked for.
                    type: integer
                  since:
                    format: date-time
                    type: string
                    description: Since when the pool has wanted more nodes.
                  lastArrival:
                    format: date-time
                    type: string
                    description: When the latest one came, since then.
                  nodes:
                    description: The nodes that came and are not leaving. They count against maxNodes, and have the annotation
                      bulkhead.dev/provisioned-for.
                    items:
                      type: string
                    type: array
                  startingNodes:
                    items:
                      type: string
                    type: array
                    description: Those of them that are not in use yet. None is asked for again until ten minutes after lastArrival.
                  cancelled:
                    description: The requests that were withdrawn in the last 15 minutes. A node that still comes for one
                      is counted.
                    properties:
                      count:
                        description: How often.
                        type: integer
                      lastTime:
                        description: When it last happened.
                        format: date-time
                        type: string
                    required: &id004
                    - count
                    - lastTime
                    type: object
                  unused:
                    description: How often nodes came and were of no use. Each time doubles the pause before the next request.
                    properties:
                      count:
                        description: How often.
                        type: integer
                      lastTime:
                        description: When it last happened.
                        format: date-time
                        type: string
                    required: *id004
                    type: object
                type: object
              namespaces:
                description: 'The namespaces that belong to the pool: those that it lists or selects, less any lost in a conflict.'
                items:
                  type: string
                type: array
              episodes:
                description: With onDemand, the last 16 times that it was open, oldest first.
                items:
                  description: One time that an on-demand pool was open.
                  properties:
                    startedAt:
                      description: When it opened.
                      format: date-time
                      type: string
                    cause:
                      description: The pod that had waited, and for how long.
                      maxLength: 1024
                      type: string
                    team:
                      description: That pod's namespace.
                      type: string
                    owner:
                      description: The pool's owner at the time.
                      type: string
                    idleSince:
                      format: date-time
                      type: string
                      description: Set while it is open and nothing runs or waits.
                    endedAt:
                      format: date-time
                      type: string
                      description: When it shut.
                    reason:
                      enum:
                      - Idle
                      - MaxDuration
                      - SpecChanged
                      type: string
                      description: Why it shut.
                    gpus:
                      default: 0
                      description: The GPUs that the teams' pods hold on the pool.
                      type: integer
                    gpuHours:
                      default: 0
                      description: The GPU-hours that they held until countedAt, with those of pods that ran on after the
                        end.
                      type: number
                    countedAt:
                      description: 'When gpuHours was last brought up to date: at each change of gpus, and every five minutes.'
                      format: date-time
                      type: string
                  required:
                  - startedAt
                  - cause
                  - team
                  - owner
                  - countedAt
                  type: object
                type: array
            type: object
            default: {}
            description: What the pool holds now.
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a pool's name is a label value, so it has at most 63 characters of a-z, 0-9, - and .
          rule: size(self.metadata.name) <= 63
