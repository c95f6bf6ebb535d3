{{ config(materialized='distributed_incremental', incremental_strategy='delete+insert', unique_key='day', sharding_key='toUInt16(day)') }}
SELECT day, sum(price) AS total FROM {{ ref('paid') }}
{% if is_incremental() %} WHERE day >= (SELECT max(day) FROM {{ this }}) {% endif %}
GROUP BY day
