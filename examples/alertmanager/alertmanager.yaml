# Approvers hear in Slack, faults page through PagerDuty, and the team `research` hears about its loans in Teams.
# Merge the routes and receivers that you want into your own configuration, and put bulkhead.tmpl beside it.
templates: [bulkhead.tmpl]

route:
  receiver: gpu-operations
  group_by: [alertname, cluster]
  routes:
    - matchers: ['audience="approver"']
      receiver: gpu-approvers
      # One message for each borrow, without Alertmanager's usual 30 s of waiting for more.
      group_by: [alertname, cluster, borrower_namespace, borrow]
      group_wait: 0s
    # One such route for each team. A team without one falls to the default receiver.
    - matchers: ['audience="borrower"', 'namespace="research"']
      receiver: research
      group_by: [alertname, cluster, borrow]
      group_wait: 0s
    - matchers: ['alertname=~"Bulkhead.*"', 'severity="critical"']
      receiver: gpu-on-call

receivers:
  - name: gpu-approvers
    slack_configs:
      - &slack
        api_url_file: /etc/alertmanager/secrets/slack-approvers
        title: '{{ template "bulkhead.title" . }}'
        fallback: '{{ template "bulkhead.title" . }}'
        text: '{{ template "bulkhead.slack" . }}'
        # Leaving `text` out of this list turns off its formatting.
        mrkdwn_in: [pretext]
  - name: gpu-operations
    slack_configs:
      - <<: *slack
        api_url_file: /etc/alertmanager/secrets/slack-operations
        send_resolved: true
  - name: gpu-on-call
    pagerduty_configs:
      - routing_key_file: /etc/alertmanager/secrets/pagerduty
        description: '{{ template "bulkhead.title" . }}: {{ (index .Alerts 0).Annotations.summary }}'
  - name: research
    # Needs Alertmanager 0.28 or later.
    msteamsv2_configs:
      - webhook_url_file: /etc/alertmanager/secrets/teams-research
        title: '{{ template "bulkhead.title" . }}'
        text: '{{ template "bulkhead.teams" . }}'
        send_resolved: false
