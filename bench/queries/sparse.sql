select count(*) as n, sum(a7) as s from t where a7 > 50000;
select a60, count(*) as n from t where a60 <> '' group by a60 order by n desc, a60 limit 10;
select kind, sum(a120) as s from t where a120 > 0 group by kind order by s desc, kind limit 10;
select item, a230 from t where a230 > 0 order by a230 desc, item limit 10;
select count(*) as n from t where a155 = 'vorat' or a470 = 'bolde';
