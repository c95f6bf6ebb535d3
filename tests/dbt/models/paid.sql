{{ config(materialized='view') }}
SELECT day, price FROM default.{{ target.schema }}_all WHERE price > 0
