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
    {{- $robots := prepend ((.Values.approval).robotPatterns | default list) "^system:(serviceaccount:|node:|bootstrap:|kube-|anonymous$)" }}
    {{- range $robots }}
    {{- /* A pattern that does not compile would refuse every approval, so it fails the install. */}}
    {{- $_ := mustRegexMatch . "" }}
    {{- end }}
    - name: robots
      expression: {{ toRawJson $robots | quote }}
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bulkhead-approval
  labels:
    app.kubernetes.io/name: bulkhead
spec:
  policyName: bulkhead-approval
  validationActions: [Deny]
