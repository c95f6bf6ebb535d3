-- Strings, searching, URLs, addresses and hashes.
CREATE TABLE words (s String, n Int8, c LowCardinality(String), z Nullable(String)) ENGINE = Memory;
INSERT INTO words VALUES ('', 0, 'a', NULL), ('Hello, wörld', 3, 'l', 'x'), ('  a long string with several words in it  ', -4, 'in', '');
SELECT empty(s), notEmpty(z), length(s), lengthUTF8(s), lower(s), upper(s), lowerUTF8(s), upperUTF8(s), reverse(c), isValidUTF8(substring(s, 1, 9)), length(c) FROM words;
SELECT concat(s, n, c), s || z, concatWithSeparator('-', s, c), repeat(c, n), format('{1}{{}}{0}', s, n), format('{} {}', c, z), concat(c, '!'), char(65, 66) FROM words;
SELECT substring(s, 2), substring(s, n, 2), substring(s, 2, n), substringUTF8(s, 9, 2), substringUTF8(s, -4), left(s, n), right(s, n), leftUTF8(s, 9), SUBSTRING(s FROM 2 FOR 3) FROM words;
SELECT leftPad(c, 5, 'xy'), rightPad(s, 4), trimLeft(s), trimRight(s), trimBoth(s), trim(BOTH 'Hd' FROM s), startsWith(s, 'Hel'), endsWith(s, c) FROM words;
SELECT hex(s), hex(n), hex(256), hex(1.5), hex(toDate(1)), bin(n), bin('a'), unhex('4a6B'), unhex('f'), base64Encode(s), base64Decode(base64Encode(s)) FROM words;
!SELECT base64Decode('*');
SELECT position(s, c), position(s, 'l', 5), position(s, ''), positionUTF8(s, 'r'), positionCaseInsensitive(s, 'HELLO'), position('o' IN s), countSubstrings(s, c) FROM words;
SELECT s LIKE '%l_o%', s NOT LIKE 'H%', s ILIKE 'hello, WÖ%', s NOT ILIKE '%IT  ', s LIKE concat('%', c, '%'), '50%' LIKE '50\%', z LIKE '', c LIKE 'i_' FROM words;
SELECT match(s, '^\\w+,'), match(s, c), extract(s, 'w(.)'), extract(s, '[a-z]+'), extractAll(s, '(\\w)\\w*'), hasToken(s, 'long'), hasToken(s, 'lon'), multiSearchAny(s, ['llo', 'zz']) FROM words;
!SELECT match('a', '(');
!SELECT 'a' LIKE 'a\\';
SELECT replaceOne(s, 'l', 'L'), replaceAll(s, c, '..'), replaceRegexpOne(s, '(\\w+), (.*)', '\\2 \\1'), replaceRegexpAll(s, '\\s+', '_'), replaceRegexpAll(c, '^', '>'), replaceRegexpAll(c, 'x*', '-') FROM words;
SELECT splitByChar(' ', s), splitByChar(' ', s, 3), splitByString(', ', s), splitByString('', c), splitByRegexp('[ ,]+', s), arrayStringConcat(splitByChar(' ', s), '+'), arrayStringConcat([n, 1]) FROM words;
CREATE TABLE urls (u String) ENGINE = Memory;
INSERT INTO urls VALUES ('https://www.example.com:8080/a/b%20c?x=1&y=&z=3#top'), ('//sub.example.org/'), ('example.net/p?xx=2'), ('http://user:pw@10.0.0.1'), ('mailto:a@b.co'), ('/only/path#f?x=9'), ('');
SELECT u, protocol(u), domain(u), domainWithoutWWW(u), topLevelDomain(u), path(u), pathFull(u) FROM urls;
SELECT u, queryString(u), cutQueryString(u), extractURLParameter(u, 'x'), decodeURLComponent(u) FROM urls;
SELECT IPv4NumToString(16909060), IPv4StringToNum('1.2.3.4'), IPv6NumToString(IPv6StringToNum('2001:DB8:0:0::1')), hex(IPv6StringToNum('1.2.3.4')), isIPAddressInRange('10.1.2.3', '10.0.0.0/8'), isIPAddressInRange('::1', '10.0.0.0/8');
SELECT cityHash64(x), sipHash64(x), hex(sipHash128(x)), xxHash32(x), xxHash64(x), xxh3(x), murmurHash2_64(x), murmurHash3_32(x), murmurHash3_64(x), halfMD5(x), javaHash(x), CRC32(x)
FROM (SELECT substring(repeat('The quick brown föx ', 20), 1, number * number) AS x FROM numbers(18));
SELECT cityHash64(s, n, c), sipHash64(s, n), hex(sipHash128(s, n)), xxHash32(s, n), xxHash64(s, n), xxh3(s, n), murmurHash2_64(s, n), murmurHash3_32(s, n), murmurHash3_64(s, n), halfMD5(s, n) FROM words;
SELECT cityHash64(z), cityHash64([n, 1], s), cityHash64(1, (s, n)), sipHash64([[s], []]), xxHash32([n]), cityHash64(map(s, n)), hex(sipHash128([s])), cityHash64() FROM words;
SELECT cityHash64(1.5), cityHash64(toFloat32(1.5)), cityHash64(toDate(5)), cityHash64(toDecimal32(1, 2)), cityHash64(toDateTime64(1, 2)), cityHash64(toUUID('61f0c404-5cb3-11e7-907b-a6006ad3dba0')), sipHash64(toIPv4('1.2.3.4')), cityHash64(toIPv6('::1'));
SELECT intHash32(n), intHash64(n), javaHash(n), javaHash(toInt64(n)), jumpConsistentHash(cityHash64(s), 100), hex(MD5(s)), hex(SHA1(s)), hex(SHA256(s)) FROM words;
