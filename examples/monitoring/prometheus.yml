# Scrapes `fourfold monitor ... --port 9464` on this machine:
#   prometheus --config.file=prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: fourfold
    static_configs:
      - targets: ["127.0.0.1:9464"]
