# Generated from the code by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferencereservations.bulkhead.dev
spec:
  group: bulkhead.dev
  scope: Cluster
  names:
    kind: InferenceReservation
    plural: inferencereservations
    singular: inferencereservation
    shortNames:
    - ir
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
    - name: Required
      type: integer
      jsonPath: .status.requiredGpus
    - name: Serving
      type: string
      jsonPath: .status.conditions[?(@.type=="ServingReady")].status
    - name: Failover
      type: string
      jsonPath: .status.conditions[?(@.type=="FailoverReady")].status
    - name: Lendable
      type: integer
      jsonPath: .status.lendableGpus
    - name: Lent
      type: integer
      jsonPath: .status.lentGpus
    - name: Borrowed
      type: integer
      jsonPath: .status.borrowedGpus
    - name: Finishing
      type: integer
      jsonPath: .status.finishingGpus
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: GPU nodes held for one SLA class of serving, with a spare. Training reaches them only through a borrow.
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
              namespaces:
                description: The serving namespaces. With none and no selector, it is a strategic reserve, which only a borrow
                  opens.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 500
                type: array
                x-kubernetes-list-type: set
              namespaceSelector:
                description: Adds the namespaces that have these labels. Whoever may label a namespace may then make it a
                  serving one.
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
                - message: an empty selector would match every namespace; name at least one label
                  rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions)
                    > 0)
              mode:
                enum:
                - Enforce
                - Warn
                type: string
                default: Enforce
                description: Warn labels nodes and warns; it never taints, limits or evicts.
              precedence:
                default: 0
                description: When GPUs run short, the higher is filled first, with idle nodes of a lower one if need be.
                maximum: 1000000
                minimum: -1000000
                type: integer
              nodes:
                description: Which nodes the reservation may hold.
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
              discovery:
                description: Makes the reservation follow the GPU workloads of its namespaces.
                properties:
                  maxGpus:
                    description: The most that their demand may reserve, before failover. Entries of spec.workloads are reserved
                      even past it.
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  shrinkAfter:
                    default: 30m
                    description: How long demand must stay lower before the reservation shrinks. It grows at once.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  surge:
                    default: Needed
                    description: The room that is reserved for rollouts. Needed is one replica of a workload whose rollout
                      could not move without it, and none otherwise. Full is all of maxSurge.
                    enum:
                    - Needed
                    - Full
                    type: string
                required:
                - maxGpus
                type: object
                x-kubernetes-validations:
                - message: shrinkAfter must be between 0s and 720h
                  rule: '!has(self.shrinkAfter) || (duration(self.shrinkAfter) >= duration(''0s'') && duration(self.shrinkAfter)
                    <= duration(''720h''))'
              workloads:
                description: Everything that sits on the reservation, at its peak. With discovery these are optional, and
                  an entry with a workload's name is that workload's floor.
                items:
                  description: One thing that sits on the reservation, at its peak.
                  properties:
                    name:
                      description: A name for it, unique in the reservation.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    replicas:
                      description: Its replicas at the peak.
                      maximum: 50000
                      minimum: 0
                      type: integer
                    gpusPerReplica:
                      description: The GPUs of one replica, over all of its pods.
                      maximum: 4096
                      minimum: 1
                      type: integer
                    podsPerReplica:
                      default: 1
                      description: More than 1 for a replica that spans nodes.
                      maximum: 512
                      minimum: 1
                      type: integer
                    maxSurge:
                      default: 0
                      description: The extra replicas of a rolling update.
                      maximum: 50000
                      minimum: 0
                      type: integer
                    role:
                      enum: &id004
                      - Serving
                      - Canary
                      - Eval
                      - Embedding
                      - Guard
                      type: string
                      default: Serving
                      description: What it is for. Every role is reserved alike; status sums the silent loads, all but Serving,
                        apart.
                  required: &id005
                  - name
                  - replicas
                  - gpusPerReplica
                  type: object
                  x-kubernetes-validations: &id006
                  - message: gpusPerReplica must divide evenly among podsPerReplica
                    rule: self.podsPerReplica < 1 || self.gpusPerReplica % self.podsPerReplica == 0
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              schedule:
                description: Floors for known dates.
                items:
                  description: Demand that is known to come, such as a launch.
                  properties:
                    name:
                      description: A name for it, unique in the schedule.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    startsAt:
                      description: By then the reservation's nodes hold no training and no loan.
                      format: date-time
                      type: string
                    endsAt:
                      description: When its workloads stop being floors, and lending may resume.
                      format: date-time
                      type: string
                    prepare:
                      default: 1h
                      description: How long before startsAt the nodes are reserved. They are reserved sooner if healing.drainWithin
                        needs it.
                      maxLength: 32
                      pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                      type: string
                    workloads:
                      description: The floors for that time, like those of spec.workloads. Where a name is in both, the larger
                        counts.
                      items:
                        description: One thing that sits on the reservation, at its peak.
                        properties:
                          name:
                            description: A name for it, unique in the reservation.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          replicas:
                            description: Its replicas at the peak.
                            maximum: 50000
                            minimum: 0
                            type: integer
                          gpusPerReplica:
                            description: The GPUs of one replica, over all of its pods.
                            maximum: 4096
                            minimum: 1
                            type: integer
                          podsPerReplica:
                            default: 1
                            description: More than 1 for a replica that spans nodes.
                            maximum: 512
                            minimum: 1
                            type: integer
                          maxSurge:
                            default: 0
                            description: The extra replicas of a rolling update.
                            maximum: 50000
                            minimum: 0
                            type: integer
                          role:
                            enum: *id004
                            type: string
                            default: Serving
                            description: What it is for. Every role is reserved alike; status sums the silent loads, all but
                              Serving, apart.
                        required: *id005
                        type: object
                        x-kubernetes-validations: *id006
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
                    rule: '!has(self.prepare) || (duration(self.prepare) >= duration(''0s'') && duration(self.prepare) <=
                      duration(''720h''))'
                  - message: endsAt must be after startsAt
                    rule: self.startsAt < self.endsAt
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              limit:
                description: A hard cap on serving's pods. Without it or an overflow, the quota is only a backstop.
                properties:
                  maxGpus:
                    description: The most GPUs that the serving pods of all the namespaces may ask for, with those that wait
                      or are leaving.
                    maximum: 1000000
                    minimum: 0
                    type: integer
                required:
                - maxGpus
                type: object
              placement:
                enum:
                - Unchanged
                - Pack
                type: string
                description: Pack fills the fewest nodes, so that the others can be lent. Unchanged, the default, leaves it
                  to Kubernetes.
              failover:
                description: The failure that the reservation must absorb.
                properties:
                  unit:
                    enum:
                    - Replica
                    - Node
                    - Zone
                    type: string
                    default: Node
                    description: What fails.
                  count:
                    default: 1
                    description: How many fail at once. 0 keeps no spare.
                    maximum: 100
                    minimum: 0
                    type: integer
                  topologyKey:
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                    description: For Zone, the node label that names the zone; topology.kubernetes.io/zone unless set.
                  replaceAfter:
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                    description: The longest that serving pods stay on a node that is NotReady or unreachable. Kubernetes'
                      default is 5m.
                type: object
                x-kubernetes-validations:
                - message: replaceAfter must be between 0s and 5m
                  rule: '!has(self.replaceAfter) || (duration(self.replaceAfter) >= duration(''0s'') && duration(self.replaceAfter)
                    <= duration(''5m''))'
                - message: 'topologyKey is for unit: Zone alone'
                  rule: '!has(self.topologyKey) || self.unit == ''Zone'''
                default: {}
              healing:
                description: How a node that is out is replaced.
                properties:
                  after:
                    default: 30s
                    description: How long a node is NotReady or short of GPUs before it is replaced.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  afterCordon:
                    default: 30m
                    description: 'The same for a cordoned node: maintenance, which the spare should cover.'
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  drainWithin:
                    default: 2m
                    description: The most that training gets to leave a node, once it is evicted.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  finishWithin:
                    default: 24h
                    description: How long training may go on running on a node that is taken, unless serving needs its room.
                      0s empties the node at once.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: after must be between 0s and 720h
                  rule: '!has(self.after) || (duration(self.after) >= duration(''0s'') && duration(self.after) <= duration(''720h''))'
                - message: afterCordon must be between 0s and 720h
                  rule: '!has(self.afterCordon) || (duration(self.afterCordon) >= duration(''0s'') && duration(self.afterCordon)
                    <= duration(''720h''))'
                - message: drainWithin must be between 0s and 24h
                  rule: '!has(self.drainWithin) || (duration(self.drainWithin) >= duration(''0s'') && duration(self.drainWithin)
                    <= duration(''24h''))'
                - message: finishWithin must be between 0s and 720h
                  rule: '!has(self.finishWithin) || (duration(self.finishWithin) >= duration(''0s'') && duration(self.finishWithin)
                    <= duration(''720h''))'
                default: {}
              provisioning:
                description: Asks the cluster's autoscaler for the nodes that are short.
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
              lending:
                description: The terms on which idle nodes may be borrowed. Absent, nothing is ever lent.
                properties:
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
                    description: The burst pools for whose trough work a borrow may be made. This needs mutating admission
                      policies.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: set
                  maxGpus:
                    description: The most GPUs on loan at once, counted in whole nodes.
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  maxDuration:
                    default: 8h
                    description: The longest loan.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  reclaimWithin:
                    default: 1m
                    description: How soon after a revocation or recall the nodes are empty, and so a borrower's longest grace
                      period.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  idleFor:
                    default: 2m
                    description: How long serving must do without a node before a loan grows onto it.
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                  windows:
                    description: When nodes may be lent; empty means at any hour.
                    items:
                      description: Hours in which nodes may be lent. A window belongs to the day on which it starts.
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
                        start:
                          description: The local time at which it opens, as "22:00".
                          maxLength: 5
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        end:
                          description: The local time at which it closes; on the next day, unless that is later than start.
                          maxLength: 5
                          pattern: ^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$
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
                        rule: self.timeZone != 'Local' && !self.timeZone.contains(':') && timestamp('2026-01-01T00:00:00Z').getHours(self.timeZone)
                          >= 0
                    maxItems: 16
                    type: array
                  outsideWindows:
                    default: Deny
                    description: Allow lets a one-off borrow run at any hour.
                    enum:
                    - Deny
                    - Allow
                    type: string
                  maxRepeat:
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                    description: Allows standing borrows, for this long.
                  withoutPreemption:
                    default: Deny
                    description: 'Allow lends DRA devices, and lends to a burst pool, although kube-scheduler cannot preempt
                      for serving: with the operator dead, the nodes return only when the loan expires.'
                    enum:
                    - Deny
                    - Allow
                    type: string
                required:
                - maxGpus
                type: object
                x-kubernetes-validations:
                - message: name who may borrow, in to or toPools
                  rule: (has(self.to) && size(self.to) > 0) || (has(self.toPools) && size(self.toPools) > 0)
                - message: idleFor must be between 0s and 24h
                  rule: '!has(self.idleFor) || (duration(self.idleFor) >= duration(''0s'') && duration(self.idleFor) <= duration(''24h''))'
                - message: maxDuration must be between 1s and 720h
                  rule: '!has(self.maxDuration) || (duration(self.maxDuration) >= duration(''1s'') && duration(self.maxDuration)
                    <= duration(''720h''))'
                - message: reclaimWithin must be between 1s and 1h
                  rule: '!has(self.reclaimWithin) || (duration(self.reclaimWithin) >= duration(''1s'') && duration(self.reclaimWithin)
                    <= duration(''1h''))'
                - message: maxRepeat must be between 1s and 8784h
                  rule: '!has(self.maxRepeat) || (duration(self.maxRepeat) >= duration(''1s'') && duration(self.maxRepeat)
                    <= duration(''8784h''))'
            type: object
            x-kubernetes-validations:
            - message: list at least one entry in workloads, or set discovery
              rule: has(self.discovery) || (has(self.workloads) && size(self.workloads) > 0)
            - message: a placeholder pod cannot ask an autoscaler for DRA devices; remove provisioning or nodes.deviceClass
              rule: '!has(self.provisioning) || !has(self.nodes) || !has(self.nodes.deviceClass)'
            - message: 'kube-scheduler cannot preempt for DRA devices, so with the operator dead a lent node returns only
                when its loan expires; to accept that, set lending.withoutPreemption: Allow'
              rule: '!has(self.lending) || !has(self.nodes) || !has(self.nodes.deviceClass) || self.lending.withoutPreemption
                == ''Allow'''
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
                    required: &id007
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
                    required: *id007
                    type: object
                type: object
              namespaces:
                description: 'The namespaces that belong to the pool: those that it lists or selects, less any lost in a conflict.'
                items:
                  type: string
                type: array
              workloads:
                description: The GPU workloads of its namespaces; of more than 1,000, those in trouble and the largest.
                items:
                  description: A GPU workload that was seen in the reservation's namespaces.
                  properties:
                    namespace:
                      description: Its namespace.
                      type: string
                    name:
                      description: The name by which an entry of spec.workloads is its floor.
                      type: string
                    source:
                      description: Its kind and name, such as Deployment/chat. Pods stands for those with no controller.
                      type: string
                    autoscaler:
                      type: string
                      description: The autoscaler that sets its ceiling.
                    resource:
                      type: string
                      description: Set if it asks for another GPU resource of the nodes, such as a MIG slice. gpusPerPod then
                        counts those.
                    gpusPerPod:
                      description: The GPUs of one pod.
                      minimum: 1
                      type: integer
                    podsPerReplica:
                      default: 1
                      description: The GPU pods of one replica.
                      minimum: 1
                      type: integer
                    peak:
                      default: 0
                      description: 'The most replicas that it could ask for: its ceiling, plus the room for a rollout.'
                      type: integer
                    gpus:
                      default: 0
                      description: The GPUs of that peak.
                      type: integer
                    reserved:
                      default: 0
                      description: With discovery, the replicas that the reservation holds room for.
                      type: integer
                    wanted:
                      default: 0
                      description: The replicas that it wants now.
                      type: integer
                    ready:
                      default: 0
                      description: The replicas that are ready. Where its controller does not say, its ready pods do.
                      type: integer
                    waiting:
                      default: 0
                      description: The replicas that have no node, or are on one that is down.
                      type: integer
                    refused:
                      default: 0
                      description: The replicas whose pods the API server refuses.
                      type: integer
                  required:
                  - namespace
                  - name
                  - source
                  - gpusPerPod
                  type: object
                type: array
              unready:
                description: The workloads of its namespaces that are not ready; of more than 1,000, those with a reason first.
                items:
                  description: A workload, with GPUs or without, that has too few ready replicas or a pod in trouble.
                  properties:
                    namespace:
                      description: Its namespace.
                      type: string
                    source:
                      description: Its kind and name, such as Deployment/router.
                      type: string
                    wanted:
                      default: 0
                      description: The replicas that it wants now.
                      type: integer
                    ready:
                      default: 0
                      description: The replicas that are ready.
                      type: integer
                    since:
                      description: When it fell short, or last gained a ready pod. Its progress deadline counts from then.
                      format: date-time
                      type: string
                    reason:
                      maxLength: 64
                      type: string
                      description: Why it makes ServingReady false. Not set while it is only starting.
                  required:
                  - namespace
                  - source
                  - since
                  type: object
                type: array
              shares:
                description: With discovery, the room of each namespace.
                items:
                  description: The room that is kept for one namespace. The other namespaces' quotas leave it free.
                  properties:
                    namespace:
                      description: The namespace.
                      type: string
                    gpus:
                      description: The GPUs of its reserved replicas, as far as the reservation has found nodes for them.
                      type: integer
                  required:
                  - namespace
                  - gpus
                  type: object
                type: array
              shrink:
                description: Set while it holds more than its workloads need.
                properties:
                  since:
                    description: When the wait began.
                    format: date-time
                    type: string
                  gpus:
                    description: The most that was needed since, which is what it will shrink to.
                    type: integer
                required:
                - since
                - gpus
                type: object
              spareNodes:
                description: The empty nodes that stand by for the declared failure.
                items:
                  type: string
                type: array
              requiredGpus:
                default: 0
                description: The GPUs of all workloads at their peak, surge included, before failover.
                type: integer
              scheduledGpus:
                default: 0
                description: The part of requiredGpus that is reserved only for spec.schedule.
                type: integer
              silentGpus:
                default: 0
                description: The part of requiredGpus that is canary, eval, embedding and guard loads.
                type: integer
              shortfallGpus:
                default: 0
                description: The GPUs of the pods that would have no place after the declared failure, for want of nodes.
                type: integer
              lendableGpus:
                default: 0
                description: The GPUs that could be lent now, windows aside.
                type: integer
              lentGpus:
                default: 0
                description: The GPUs on loan.
                type: integer
              borrowedGpus:
                default: 0
                description: The part of lentGpus that borrowers' pods use.
                type: integer
              finishingGpus:
                default: 0
                description: The GPUs that are reserved, and still run the training that was there.
                type: integer
              finishing:
                description: The nodes of those GPUs.
                items:
                  description: A node that was taken from another pool, and still runs the work that was there.
                  properties:
                    name:
                      description: The node.
                      type: string
                    gpus:
                      description: The GPUs that the work holds.
                      type: integer
                    work:
                      description: The workloads, each as its namespace and name.
                      type: string
                    since:
                      description: When the node was reserved.
                      format: date-time
                      type: string
                    until:
                      description: When the work is evicted, unless serving needs its room sooner.
                      format: date-time
                      type: string
                  required:
                  - name
                  - gpus
                  - work
                  - since
                  - until
                  type: object
                type: array
              renewal:
                description: The Karpenter nodes that have drifted or will expire, in the order of their renewal; at most
                  the first 100.
                items:
                  description: A reserved node that has drifted or will expire.
                  properties:
                    name:
                      description: The node.
                      type: string
                    cause:
                      description: Why it is to be replaced.
                      enum:
                      - Drift
                      - Expiry
                      type: string
                    dueAt:
                      description: When it drifted, or when its renewal must begin for all the nodes to be renewed before
                        they expire.
                      format: date-time
                      type: string
                    expiresAt:
                      format: date-time
                      type: string
                      description: When Karpenter removes it, renewed or not.
                    startedAt:
                      format: date-time
                      type: string
                      description: When its renewal began. Only one node's is under way at a time.
                  required:
                  - name
                  - cause
                  - dueAt
                  type: object
                type: array
              leavingNamespaces:
                description: Namespaces that left the spec while their pods still serve here. Those pods are not evicted.
                items:
                  type: string
                type: array
            type: object
            default: {}
            description: What the reservation holds now.
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a pool's name is a label value, so it has at most 63 characters of a-z, 0-9, - and .
          rule: size(self.metadata.name) <= 63
