# A Prometheus rule file, for sidecars scraped as the job `uvip`. docs/reference/metrics.md says what to do about each alert.
groups:
  - name: uvip
    rules:
      - alert: UvipDown
        expr: up{job="uvip"} == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The sidecar {{ $labels.instance }} can't be scraped. If it is down, so is its node's API.
      - alert: UvipAbsent
        expr: absent(up{job="uvip"})
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Prometheus has found no uvip sidecar to scrape.
      - alert: UvipNotReady
        expr: uvip_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The sidecar {{ $labels.instance }} can't serve every caller.
      - alert: UvipViewIncomplete
        expr: uvip_view_complete == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The sidecar {{ $labels.instance }} doesn't know what every apiserver serves.

      - alert: UvipApiserverUnhealthy
        expr: uvip_apiserver_healthy == 0 and uvip_apiserver_has_sidecar == 1
        # A peer's series end with --peer-memory, so this must be shorter.
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The sidecar {{ $labels.instance }} can't use the apiserver on {{ $labels.hostname }}.
      - alert: UvipApiserverWithoutSidecar
        expr: max by (namespace, hostname) (uvip_apiserver_has_sidecar == 0 and uvip_apiserver_running == 1)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The apiserver on {{ $labels.hostname }} has no sidecar, so its clients are not protected.
      - alert: UvipFrontProxyRejected
        expr: uvip_apiserver_accepts_front_proxy == 0 and uvip_apiserver_healthy == 1
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The apiserver on {{ $labels.hostname }} rejects the front-proxy pair of {{ $labels.instance }}.
      - alert: UvipUpgradeUnfinished
        expr: count by (namespace) (count by (namespace, version) (uvip_apiserver_info{local="true", version!="unknown"})) > 1
        for: 1d
        labels: { severity: info }
        annotations:
          summary: The apiservers have run different minor versions for a day.

      - alert: UvipRefusingRequests
        # The two reasons left out are answers to health checks.
        expr: >-
          sum without (route, reason, code)
          (rate(uvip_requests_total{route="none", code=~"429|5..", reason!~"not-ready|shutting-down"}[5m]))
          / sum without (route, reason, code) (rate(uvip_requests_total[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The sidecar {{ $labels.instance }} itself fails {{ $value | humanizePercentage }} of requests.
      - alert: UvipInternalErrors
        # The series starts at its first error, which increase() can't see.
        expr: >-
          increase(uvip_requests_total{reason="internal-error"}[15m]) > 0
          or (uvip_requests_total{reason="internal-error"} > 0 unless uvip_requests_total{reason="internal-error"} offset 15m)
        labels: { severity: warning }
        annotations:
          summary: The sidecar {{ $labels.instance }} has hit a bug.
      - alert: UvipOverloaded
        # The percentiles include the sampling interval of 0.1 s.
        expr: nodejs_eventloop_lag_p90_seconds{job="uvip"} - 0.1 > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The sidecar {{ $labels.instance }} is short of CPU, and delays every request.

      - alert: UvipCertificateExpiring
        expr: uvip_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The certificate in --{{ $labels.flag }} of {{ $labels.instance }} has less than 30 days left.
      - alert: UvipCertificateAlmostExpired
        expr: uvip_certificate_expiry_timestamp_seconds - time() < 3 * 86400
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: The certificate in --{{ $labels.flag }} of {{ $labels.instance }} has less than 3 days left.
      - alert: UvipCredentialsUnusable
        expr: uvip_credentials_reload_failing == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The sidecar {{ $labels.instance }} can't reload --{{ $labels.flag }}, and wouldn't start again.

      - alert: UvipGateStuck
        # While the local apiserver is down its gates are meant to be shut, and peers take the writes.
        expr: >-
          max without (crd) (uvip_crd_gate_closed_age_seconds) > 60
          and ignoring (apiserver, hostname) (uvip_apiserver_healthy == 1 and ignoring (version, local) uvip_apiserver_info{local="true"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The sidecar {{ $labels.instance }} refuses writes to the objects of a CRD.
      - alert: UvipGatesUnfenced
        expr: uvip_crd_gates_unfenced > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The sidecar {{ $labels.instance }} has opened {{ $value }} write gates without its usual proof.
      - alert: UvipPublishingFails
        expr: rate(uvip_crd_publications_total{result="failed"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The sidecar {{ $labels.instance }} keeps failing to publish StorageVersions.
      - alert: UvipCrdChangeUnconfirmed
        expr: increase(uvip_crd_barriers_total{result="incomplete"}[15m]) > 0
        labels: { severity: info }
        annotations:
          summary: A CRD change through {{ $labels.instance }} returned before every apiserver had taken it in.
