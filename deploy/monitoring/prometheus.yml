global:
  scrape_interval: 5s
scrape_configs:
  - job_name: rdet2
    static_configs:
      - targets: ["rdet2:8000"]
    # If the server has an API key:
    # authorization: {credentials: KEY}
