# Generated from the code by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: breakglassborrows.bulkhead.dev
spec:
  group: bulkhead.dev
  scope: Namespaced
  names:
    kind: BreakGlassBorrow
    plural: breakglassborrows
    singular: breakglassborrow
    shortNames:
    - bgb
    categories:
    - bulkhead
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Reservation
      type: string
      jsonPath: .spec.reservation
    - name: GPUs
      type: integer
      jsonPath: .spec.gpus
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Requester
      type: string
      jsonPath: .spec.requestedBy
    - name: Approver
      type: string
      jsonPath: .status.approval.by
    - name: Expires
      type: string
      jsonPath: .status.expiresAt
    - name: Lent
      type: integer
      jsonPath: .status.gpus
    - name: Used
      type: integer
      jsonPath: .status.usedGpus
    - name: Min
      type: integer
      jsonPath: .spec.minGpus
      priority: 1
    - name: Pool
      type: string
      jsonPath: .spec.burstPool
      priority: 1
    - name: Nodes
      type: string
      jsonPath: .status.nodes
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
        description: A request to use a reservation's idle nodes for a bounded time. A second person must approve it.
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
              reservation:
                description: The InferenceReservation to borrow from.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              gpus:
                description: The most GPUs. They are rounded up to whole nodes, and charged so.
                maximum: 1000000
                minimum: 1
                type: integer
              minGpus:
                maximum: 1000000
                minimum: 0
                type: integer
                description: The fewest GPUs with which the loan starts; gpus unless set. With 0 it outlasts a recall of all
                  its nodes.
              burstPool:
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                description: Borrows for the bulkhead-trough pods of all this pool's teams, which need no label or edit.
              duration:
                description: How long, from activation. A closing window cuts it short.
                maxLength: 32
                pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                type: string
              reason:
                description: Why, for the approver and the record.
                maxLength: 1024
                minLength: 1
                type: string
              checkpointable:
                description: The requester's word that the work can yield at any time.
                type: boolean
              requestedBy:
                description: The Kubernetes user who asks, as `kubectl auth whoami` prints it.
                maxLength: 320
                minLength: 1
                type: string
              startWithin:
                default: 1h
                description: A borrow that is not Active by then lapses. A standing borrow need only be approved by then.
                maxLength: 32
                pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                type: string
              repeatUntil:
                format: date-time
                type: string
                description: 'Makes a standing borrow: approved once, and lent again until then, in each window if there are
                  any.'
              extendableTo:
                maxLength: 32
                pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                type: string
                description: Its pods may run on through approved extensions, up to this in all. A dead operator leaves them
                  until then.
              extends:
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                description: 'Makes an extension: the nodes of this Active borrow, for `duration` from that borrow''s end.'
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
            - message: 'checkpointable must be true: a job that cannot yield cannot borrow'
              rule: self.checkpointable
            - message: minGpus cannot be larger than gpus
              rule: '!has(self.minGpus) || self.minGpus <= self.gpus'
            - message: duration must be between 1s and 720h
              rule: '!has(self.duration) || (duration(self.duration) >= duration(''1s'') && duration(self.duration) <= duration(''720h''))'
            - message: startWithin must be between 1s and 720h
              rule: '!has(self.startWithin) || (duration(self.startWithin) >= duration(''1s'') && duration(self.startWithin)
                <= duration(''720h''))'
            - message: extendableTo must be between 1s and 720h
              rule: '!has(self.extendableTo) || (duration(self.extendableTo) >= duration(''1s'') && duration(self.extendableTo)
                <= duration(''720h''))'
            - message: extendableTo includes duration, so it cannot be shorter
              rule: '!has(self.extendableTo) || duration(self.extendableTo) >= duration(self.duration)'
            - message: set at most one of repeatUntil, extendableTo and extends
              rule: '[has(self.repeatUntil), has(self.extendableTo), has(self.extends)].filter(set, set).size() <= 1'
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
              phase:
                enum:
                - Pending
                - Approved
                - Active
                - Reclaiming
                - Finished
                type: string
                default: Pending
                description: Where the borrow stands.
              reason:
                enum: &id001
                - Expired
                - Revoked
                - Recalled
                - Denied
                - Lapsed
                - Refused
                - Extended
                type: string
                description: Why it is Finished.
              approval:
                description: The second person's decision.
                properties:
                  decision:
                    description: The decision.
                    enum:
                    - Approved
                    - Denied
                    type: string
                  by:
                    description: Who decided. The API server checks that it is the caller.
                    maxLength: 320
                    minLength: 1
                    type: string
                  uid:
                    description: The borrow's metadata.uid, so that a decision cannot be replayed on another.
                    maxLength: 64
                    type: string
                  comment:
                    default: ''
                    description: A note for the record.
                    maxLength: 1024
                    type: string
                required:
                - decision
                - by
                - uid
                type: object
              revocation:
                description: Ends the borrow early.
                properties:
                  by:
                    description: The requester or an approver. The API server checks that it is the caller.
                    maxLength: 320
                    minLength: 1
                    type: string
                  comment:
                    default: ''
                    description: A note for the record.
                    maxLength: 1024
                    type: string
                required:
                - by
                type: object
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
              decidedAt:
                format: date-time
                type: string
                description: When the operator saw the decision.
              nodes:
                description: The lent nodes. A finished borrow keeps them as its record.
                items:
                  type: string
                type: array
              gpus:
                type: integer
                description: The GPUs on those nodes, which is what counts against maxGpus.
              usedGpus:
                type: integer
                description: The part of those GPUs that its pods use.
              recalls:
                description: The lent nodes that serving is taking back.
                items:
                  description: A node that is on its way back while the loan goes on.
                  properties:
                    node:
                      description: The node.
                      type: string
                    message:
                      description: Why serving needs it.
                      type: string
                    startedAt:
                      description: When it was recalled.
                      format: date-time
                      type: string
                    deadline:
                      description: When it must be empty.
                      format: date-time
                      type: string
                  required:
                  - node
                  - message
                  - startedAt
                  - deadline
                  type: object
                type: array
              recalledAt:
                format: date-time
                type: string
                description: When serving last took back a part of the loan.
              idleNodes:
                description: The nodes onto which the loan is about to grow.
                items:
                  description: A node that the loan takes once it has been idle for lending.idleFor.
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
              reservation:
                type: string
                description: The reservation that lends, if it has succeeded the one in the spec.
              loan:
                type: string
                description: The loan's ID. It is the value of the bulkhead.dev/loan label on its nodes, unless spec.burstPool
                  is.
              startedAt:
                format: date-time
                type: string
                description: When the nodes were lent.
              expiresAt:
                format: date-time
                type: string
                description: When they are back at the latest. Written once for each loan.
              reclaimWithin:
                maxLength: 32
                pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                type: string
                description: The reservation's reclaimWithin. Once nodes are lent, it holds even if lending is switched off.
              reclaim:
                description: The reclaim, once it has begun.
                properties:
                  reason:
                    enum: *id001
                    type: string
                    description: Why the loan ends.
                  message:
                    description: The same, for people.
                    type: string
                  startedAt:
                    description: When it began.
                    format: date-time
                    type: string
                  deadline:
                    description: When the nodes must be empty.
                    format: date-time
                    type: string
                required:
                - reason
                - message
                - startedAt
                - deadline
                type: object
              returned:
                description: The nodes that went back while others were overdue. They are no longer in `nodes`.
                properties:
                  nodes:
                    description: The nodes.
                    items:
                      type: string
                    type: array
                  gpus:
                    description: Their GPUs.
                    type: integer
                required:
                - nodes
                - gpus
                type: object
              extension:
                description: Set once an extension has taken over its loan.
                properties:
                  borrows:
                    description: The borrows that held the loan before, oldest first. Revoking any of them ends it.
                    items:
                      type: string
                    maxItems: 32
                    type: array
                  since:
                    description: When the first of them got the nodes. maxDuration counts from then.
                    format: date-time
                    type: string
                  extendableTo:
                    maxLength: 32
                    pattern: ^([0-9]{1,7}([.][0-9]{1,3})?(h|ms|m|s)){1,4}$
                    type: string
                    description: The first borrow's extendableTo.
                required:
                - borrows
                - since
                type: object
              fullUntil:
                format: date-time
                type: string
                description: Until then, pods that may borrow go to their burst pool, because one of them found no room on
                  the loan.
              resumesAt:
                format: date-time
                type: string
                description: When a recalled standing borrow gets nodes again in this window, if they stay free.
              finishedAt:
                format: date-time
                type: string
                description: When the borrow finished.
              loans:
                description: 'The loans that have ended, oldest first: one, or a standing borrow''s last 32.'
                items:
                  description: A loan whose nodes are back.
                  properties:
                    nodes:
                      description: The nodes that it had at its end.
                      items:
                        type: string
                      type: array
                    gpus:
                      description: The most GPUs that it held at once.
                      type: integer
                    gpuSeconds:
                      type: number
                      description: The GPU-seconds that were lent, if its size changed.
                    startedAt:
                      description: When they were lent.
                      format: date-time
                      type: string
                    returnedAt:
                      description: When the last pod was gone.
                      format: date-time
                      type: string
                    reason:
                      enum: *id001
                      type: string
                      description: Why the loan ended.
                    reclaimSeconds:
                      description: How long the reclaim really took.
                      type: number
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
            type: object
            x-kubernetes-validations:
            - message: an approval or denial is final
              rule: '!has(oldSelf.approval) || (has(self.approval) && self.approval == oldSelf.approval)'
            - message: a revocation is final
              rule: '!has(oldSelf.revocation) || (has(self.revocation) && self.revocation == oldSelf.revocation)'
            - message: expiresAt cannot move
              rule: '!has(oldSelf.expiresAt) || (has(self.expiresAt) ? self.expiresAt == oldSelf.expiresAt : oldSelf.phase
                == ''Reclaiming'' && self.phase == ''Approved'')'
            - message: a finished borrow stays finished
              rule: oldSelf.?phase.orValue('') != 'Finished' || self.phase == 'Finished'
            default: {}
            description: The decision, the loan and its record.
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a borrow's name is a label value, so it has at most 63 characters
          rule: size(self.metadata.name) <= 63
