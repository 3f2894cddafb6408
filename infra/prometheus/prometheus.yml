# Make the key with: keelwatch keys create prometheus --role read > keelwatch.key
rule_files: [rules.yml]
scrape_configs:
  - job_name: keelwatch
    scrape_interval: 30s
    scrape_timeout: 25s
    authorization: {credentials_file: keelwatch.key}
    static_configs:
      - targets: ["127.0.0.1:8750"]
