shop:
  target: test
  outputs:
    test:
      type: clickhouse
      driver: "{{ env_var('DRIVER') }}"
      host: 127.0.0.1
      port: "{{ env_var('PORT') | as_number }}"
      schema: "{{ env_var('DATABASE') }}"
      cluster: main
