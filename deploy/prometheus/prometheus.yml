# Scrapes servers that were started with `--http 127.0.0.1:7462`. See docs/monitoring.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gpuyard
    static_configs:
      - targets: ["127.0.0.1:7462"]
