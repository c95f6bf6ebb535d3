{{ config(materialized='table') }}
SELECT day, total FROM {{ ref('days') }} ORDER BY total DESC LIMIT 1
