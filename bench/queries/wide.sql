select answer1, count(*) as n, avg(share7) as s from t group by answer1 order by n desc, answer1 limit 10;
select count(*) as n from t where rating3 = 5 and rating40 = 1 and share20 < 50;
select respondent, count5, answer4 from t order by count5 desc, respondent limit 10;
select rating9, rating10, sum(count2) as s from t where answer0 = 'bolde' group by rating9, rating10 order by rating9, rating10;
select * from t where respondent = 1234;
