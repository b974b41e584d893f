//! The columns of the system tables that depend on the datasets, or that clients need with particular types.

use super::rows::{self, Row};
use super::{Catalog, INFORMATION_SCHEMA, PG_CATALOG};

pub struct Definition {
    pub schema: &'static str,
    pub name: &'static str,
    /// Each is `name[:type][=default]`. Without a type it is text, and without a default NULL.
    pub columns: &'static str,
    pub list_rows: fn(&Catalog) -> Vec<Row>,
}

const fn define_system(name: &'static str, list_rows: fn(&Catalog) -> Vec<Row>, columns: &'static str) -> Definition {
    Definition { schema: PG_CATALOG, name, columns, list_rows }
}

const fn define_standard(name: &'static str, list_rows: fn(&Catalog) -> Vec<Row>, columns: &'static str) -> Definition {
    Definition { schema: INFORMATION_SCHEMA, name, columns, list_rows }
}

fn list_nothing(_: &Catalog) -> Vec<Row> {
    Vec::new()
}

pub const DEFINITIONS: &[Definition] = &[
    define_system("pg_namespace", rows::list_schemas, "oid:int nspname nspowner:int=10 nspacl:text[]"),
    define_system(
        "pg_class",
        rows::list_classes,
        "oid:int relname relnamespace:int=2200 reltype:int=0 reloftype:int=0 relowner:int=10 relam:int=2
         relfilenode:int=0 reltablespace:int=0 relpages:int=0 reltuples:real relallvisible:int=0 reltoastrelid:int=0
         relhasindex:bool=f relisshared:bool=f relpersistence=p relkind=r relnatts:smallint relchecks:smallint=0
         relhasrules:bool=f relhastriggers:bool=f relhassubclass:bool=f relrowsecurity:bool=f
         relforcerowsecurity:bool=f relispopulated:bool=t relreplident=d relispartition:bool=f relrewrite:int=0
         relfrozenxid:int=0 relminmxid:int=0 relacl:text[] reloptions:text[] relpartbound",
    ),
    define_system(
        "pg_attribute",
        rows::list_attributes,
        "attrelid:int attname atttypid:int attlen:smallint=-1 attnum:smallint attcacheoff:int=-1 atttypmod:int
         attndims:smallint attbyval:bool=f attalign=i attstorage=p attcompression= attnotnull:bool atthasdef:bool=f
         atthasmissing:bool=f attidentity= attgenerated= attisdropped:bool=f attislocal:bool=t attinhcount:smallint=0
         attstattarget:smallint=-1 attcollation:int=0 attacl:text[] attoptions:text[] attfdwoptions:text[]
         attmissingval",
    ),
    define_system(
        "pg_index",
        rows::list_indexes,
        "indexrelid:int indrelid:int indnatts:smallint indnkeyatts:smallint indisunique:bool=t
         indnullsnotdistinct:bool=f indisprimary:bool=t indisexclusion:bool=f indimmediate:bool=t indisclustered:bool=f
         indisvalid:bool=t indcheckxmin:bool=f indisready:bool=t indislive:bool=t indisreplident:bool=f
         indkey:smallint[] indcollation:int[] indclass:int[] indoption:smallint[] indexprs indpred",
    ),
    define_system(
        "pg_constraint",
        rows::list_constraints,
        "oid:int conname connamespace:int=2200 contype=p condeferrable:bool=f condeferred:bool=f convalidated:bool=t
         conrelid:int contypid:int=0 conindid:int conparentid:int=0 confrelid:int=0 confupdtype= confdeltype=
         confmatchtype= conislocal:bool=t coninhcount:smallint=0 connoinherit:bool=t conkey:smallint[]
         confkey:smallint[] conpfeqop:int[] conppeqop:int[] conffeqop:int[] confdelsetcols:smallint[] conexclop:int[]
         conbin",
    ),
    define_system(
        "pg_tables",
        rows::list_tables,
        "schemaname=public tablename tableowner tablespace hasindexes:bool hasrules:bool=f hastriggers:bool=f
         rowsecurity:bool=f",
    ),
    define_system("pg_indexes", rows::list_indexes, "schemaname=public tablename indexname tablespace indexdef"),
    define_system(
        "pg_stat_user_tables",
        rows::list_tables,
        "relid:int schemaname=public relname n_live_tup:bigint n_dead_tup:bigint=0",
    ),
    define_system(
        "pg_database",
        rows::list_one_default_row,
        "oid:int=16384 datname=shardmill datdba:int=10 encoding:int=6 datlocprovider=c datistemplate:bool=f
         datallowconn:bool=t datconnlimit:int=-1 datfrozenxid:int=0 datminmxid:int=0 dattablespace:int=1663
         datcollate=C datctype=C daticulocale daticurules datcollversion datacl:text[]",
    ),
    define_system(
        "pg_roles",
        rows::list_users,
        "rolname rolsuper:bool=f rolinherit:bool=t rolcreaterole:bool=f rolcreatedb:bool=f rolcanlogin:bool=t
         rolreplication:bool=f rolconnlimit:int=-1 rolpassword rolvaliduntil rolbypassrls:bool=f rolconfig:text[]
         oid:int=10",
    ),
    define_system(
        "pg_user",
        rows::list_users,
        "usename usesysid:int=10 usecreatedb:bool=f usesuper:bool=f userepl:bool=f usebypassrls:bool=f passwd valuntil
         useconfig:text[]",
    ),
    define_system("pg_settings", rows::list_settings, "name setting unit"),
    define_system("pg_description", list_nothing, "objoid:int classoid:int objsubid:int description"),
    define_system(
        "pg_policy",
        list_nothing,
        "oid:int polname polrelid:int polcmd polpermissive:bool polroles:int[] polqual polwithcheck",
    ),
    define_system(
        "pg_statistic_ext",
        list_nothing,
        "oid:int stxrelid:int stxname stxnamespace:int stxowner:int stxstattarget:int stxkeys:smallint[]
         stxkind:text[] stxexprs",
    ),
    define_system("pg_publication_rel", list_nothing, "oid:int prpubid:int prrelid:int prqual prattrs:smallint[]"),
    define_standard("schemata", rows::list_schemas, "catalog_name=shardmill schema_name schema_owner"),
    define_standard(
        "tables",
        rows::list_tables,
        "table_catalog=shardmill table_schema=public table_name table_type is_insertable_into=NO is_typed=NO",
    ),
    define_standard(
        "columns",
        rows::list_columns,
        "table_catalog=shardmill table_schema=public table_name column_name ordinal_position:int column_default
         is_nullable data_type character_maximum_length:int character_octet_length:int numeric_precision:int
         numeric_precision_radix:int numeric_scale:int datetime_precision:int collation_name domain_name
         udt_catalog=shardmill udt_schema=pg_catalog udt_name is_identity=NO identity_generation is_generated=NEVER
         generation_expression is_updatable=NO",
    ),
    define_standard(
        "table_constraints",
        rows::list_constraints,
        "constraint_catalog=shardmill constraint_schema=public constraint_name table_catalog=shardmill
         table_schema=public table_name constraint_type is_deferrable=NO initially_deferred=NO enforced=YES",
    ),
    define_standard(
        "key_column_usage",
        rows::list_key_columns,
        "constraint_catalog=shardmill constraint_schema=public constraint_name table_catalog=shardmill
         table_schema=public table_name column_name ordinal_position:int position_in_unique_constraint:int",
    ),
    define_standard(
        "constraint_column_usage",
        rows::list_key_columns,
        "table_catalog=shardmill table_schema=public table_name column_name constraint_catalog=shardmill
         constraint_schema=public constraint_name",
    ),
    define_standard(
        "referential_constraints",
        list_nothing,
        "constraint_catalog constraint_schema constraint_name unique_constraint_catalog unique_constraint_schema
         unique_constraint_name match_option update_rule delete_rule",
    ),
    define_standard("views", list_nothing, "table_catalog table_schema table_name view_definition"),
    define_standard("foreign_tables", list_nothing, "foreign_table_catalog foreign_table_schema foreign_table_name"),
    define_standard(
        "routines",
        list_nothing,
        "routine_catalog routine_schema routine_name routine_type specific_name data_type",
    ),
];
