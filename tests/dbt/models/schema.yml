version: 2
models:
  - name: days
    columns:
      - name: day
        data_tests: [unique, not_null]
