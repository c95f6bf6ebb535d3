[1, 2]
array(number, 1)
tuple(1)
-(1)
1e10
1e100
1e-7
18446744073709551616
'a\'b\n'
1.5::Decimal(3,1)
[1,2]::Array(Int8)
count(*)
COUNT(distinct number)
sum(number) filter (where number > 0)
quantile(0.5)(number)
number not in (1, 3)
number not between 1 and 2
1 = 1 between 0 and 1
not 1 is null
1 and 2 and (3 and 4)
arrayMap((x, y) -> x + y, [1], [2])
(1, 2).1
interval '2 day'
(1 as a) + 1
sum(number) over (order by number % 2 rows 1 preceding)
