"""A store in a catalog database.

A run is committed by one write to `spark_eval_parts`, which holds each of its tables as Parquet files in binary cells.
The tables that users query are then rewritten for that day.
"""

import datetime
import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_eval.backends.spark import sql
from spark_eval.backends.spark.arrow_conversion import from_arrow, to_arrow, to_spark_schema
from spark_eval.backends.spark.columns import get_column
from spark_eval.backends.spark.compat import apply_session_conf
from spark_eval.backends.spark.errors import translate_spark_errors
from spark_eval.backends.spark.session import SCRATCH_DIRECTORY_PREFIX, get_session
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import Period
from spark_eval.core.sql_text import quote_identifier
from spark_eval.store.format_v1 import JOURNAL_TABLE, RECORD_CONDITION, FormatV1Record, parse_journal, parse_record
from spark_eval.store.parquet import create_parquet_writer, open_parquet_file
from spark_eval.store.records import RunRecord, TableParts, select_latest_per_period

MAX_RUNS_PER_QUERY = 32  # keeps a query's result under spark.driver.maxResultSize
_PARTS_SCHEMA = pa.schema([("part", pa.string()), ("content", pa.binary())])
_Partition = dict[str, str | datetime.date]  # the value of each partition column


def _format_partition_value(value: str | datetime.date) -> str:
    """Return a plain literal, since a partition spec takes no expression such as that of `sql.format_string`.

    Unicode escapes keep quotes and `${variables}` as text.
    """
    if isinstance(value, datetime.date):
        return f"DATE'{value}'"
    return "'" + "".join(f"\\U{ord(character):08X}" for character in value) + "'"


def _format_assignments(partition: _Partition, separator: str = ", ") -> str:
    return separator.join(f"{column} = {_format_partition_value(value)}" for column, value in partition.items())


def _format_ddl_type(data_type: T.DataType) -> str:
    if not isinstance(data_type, T.StructType):
        return data_type.simpleString()
    members = (f"{quote_identifier(field.name)}: {_format_ddl_type(field.dataType)}" for field in data_type)
    return f"struct<{', '.join(members)}>"


def _format_ddl_columns(fields: Sequence[T.StructField]) -> str:
    return ", ".join(f"{quote_identifier(field.name)} {_format_ddl_type(field.dataType)}" for field in fields)


def _to_parquet_bytes(rows: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    with create_parquet_writer(buffer, rows.schema) as writer:
        writer.write_table(rows)
    return bytes(buffer.getvalue())


@dataclass(frozen=True)
class CatalogStore:
    """The `Store` of the runs called `name`, as the tables `spark_eval_*` of `database`."""

    spark: SparkSession
    database: str
    name: str
    is_hive: bool  # other catalogs have their own table format, and no partitions to drop

    @classmethod
    def open_database(cls, database: str, name: str) -> "CatalogStore":
        """Open the store in `database`, which must exist in a persistent metastore."""
        spark = get_session(catalog=True, required_by=f'The store "catalog:{database}"')
        with translate_spark_errors(f'Cannot open the database "{database}"'):
            if not spark.catalog.databaseExists(database):
                raise SparkEvalError(
                    f'store="catalog:{database}": the database does not exist. Create it, or store under a path.'
                )
            metadata = spark.catalog.getDatabase(database)
        if SCRATCH_DIRECTORY_PREFIX in (metadata.locationUri or ""):
            raise SparkEvalError(
                f'store="catalog:{database}": no metastore is configured, so the database would be deleted when this '
                "program ends. Store under a path, or give Spark a hive-site.xml."
            )
        is_hive = metadata.catalog in (None, "spark_catalog") and "DATABRICKS_RUNTIME_VERSION" not in os.environ
        return cls(spark, database, name, is_hive)

    def _quote_table_name(self, table: str) -> str:
        return ".".join(map(quote_identifier, [*self.database.split("."), f"spark_eval_{table}"]))

    def _collect_rows(
        self,
        table: str,
        days: Sequence[datetime.date] | None,
        condition: str = "true",
        column_names: Sequence[str] = ("*",),
    ) -> pa.Table:
        """Return this name's rows of `table` on `days`, or on all days. A missing table gives no columns."""
        table_name = self._quote_table_name(table)
        with translate_spark_errors("Cannot read the stored results"):
            if not self.spark.catalog.tableExists(table_name):
                return pa.table({})
            self.spark.catalog.refreshTable(table_name)
            df = self.spark.table(table_name).where(F.col("name") == self.name)
            if days is not None:
                df = df.where(f"date IN ({', '.join(map(_format_partition_value, days)) or 'NULL'})")
            return to_arrow(df.where(condition).select(*column_names))

    def _iter_stored_parts(
        self, table: str, days: Sequence[datetime.date]
    ) -> Iterator[tuple[datetime.date, str, pa.Table]]:
        """Yield the day, the run id and the rows of each part of `table` in `spark_eval_parts`."""
        for row in self._collect_rows("parts", days, f"part = {sql.format_string(table)}").to_pylist():
            yield row["date"], row["run_id"], open_parquet_file(pa.BufferReader(row["content"])).read()

    def has_location(self) -> bool:
        return True  # `open_database` raises if the database does not exist

    def list_names(self) -> list[str]:
        with translate_spark_errors("Cannot read the stored results"):
            table_names = map(self._quote_table_name, ("parts", "runs", "empty_runs"))
            names: set[str] = set()
            for table_name in filter(self.spark.catalog.tableExists, table_names):
                names.update(row["name"] for row in self.spark.table(table_name).select("name").distinct().collect())
            return sorted(names)

    def list_days(self, table: str = "runs") -> list[datetime.date]:
        conditions = {"parts": f"part = {sql.format_string(table)}", table: "true"}
        if table == "runs":
            conditions[JOURNAL_TABLE] = "true"
        days: set[datetime.date] = set()
        for source_table, condition in conditions.items():
            days.update(row["date"] for row in self._collect_rows(source_table, None, condition, ["date"]).to_pylist())
        return sorted(days)

    def list_records(self, days: Sequence[datetime.date], table: str = "runs") -> list[RunRecord]:
        return select_latest_per_period(self._read_all_records(days, table))

    def _read_all_records(self, days: Sequence[datetime.date], table: str = "runs") -> list[RunRecord]:
        """Return the records of `days`, including replaced ones."""
        records = [parse_record(rows.to_pylist()[0], day) for day, _, rows in self._iter_stored_parts(table, days)]
        # Format 1 has no `spark_eval_parts`, so its records are only in the published table or in its journal.
        published_rows = self._collect_rows(table, days, RECORD_CONDITION).to_pylist()
        records += [parse_record(row, row["date"]) for row in published_rows]
        if table == "runs" and len(journal := self._collect_rows(JOURNAL_TABLE, days)):
            for day in set(journal["date"].to_pylist()):
                records += parse_journal(journal.filter(pc.field("date") == day), day)
        return records

    def read_table(self, records: Sequence[RunRecord], table: str) -> Iterator[tuple[RunRecord, pa.Table]]:
        records = [record for record in records if table in record.contents["rows"]]
        for start in range(0, len(records), MAX_RUNS_PER_QUERY):
            yield from self._read_batch(records[start : start + MAX_RUNS_PER_QUERY], table)

    def _read_batch(self, records: Sequence[RunRecord], table: str) -> Iterator[tuple[RunRecord, pa.Table]]:
        if records_by_id := {record.run_id: record for record in records if not isinstance(record, FormatV1Record)}:
            days = [record.period.day for record in records_by_id.values()]
            for _, run_id, rows in self._iter_stored_parts(table, days):
                if run_id in records_by_id:
                    yield records_by_id[run_id], rows
        if v1_records := [record for record in records if isinstance(record, FormatV1Record)]:
            published_rows = self._collect_rows(table, [record.period.day for record in v1_records])
            for record in v1_records:
                yield from ((record, rows) for rows in record.extract_table(table, [published_rows]))

    def commit_run(self, period: Period, run_id: str, parts: TableParts) -> bool:
        self._write_parts(period, run_id, parts)
        return run_id in self._publish_day(period.day, set())

    def delete_run(self, record: RunRecord) -> None:
        self._drop_partition("parts", {"date": record.period.day, "run_id": record.run_id})
        self._publish_day(record.period.day, set(record.contents["rows"]))

    def record_empty_run(self, period: Period, record: pa.Table) -> None:
        self._write_parts(period, f"empty {period}", [("empty_runs", record)])
        day_records = [rows for _, _, rows in self._iter_stored_parts("empty_runs", [period.day])]
        self._replace_partition("empty_runs", {"date": period.day}, pa.concat_tables(day_records))

    def write_report(self, period: Period, page: bytes) -> str | None:
        return None

    def _write_parts(self, period: Period, run_id: str, parts: TableParts) -> None:
        files = [{"part": table, "content": _to_parquet_bytes(rows)} for table, rows in parts]
        partition: _Partition = {"date": period.day, "run_id": run_id}
        self._replace_partition("parts", partition, pa.Table.from_pylist(files, _PARTS_SCHEMA))

    def _publish_day(self, day: datetime.date, tables: set[str]) -> list[str]:
        """Rewrite the partition of `day` in `tables` and in the tables of its runs. Return the current runs' ids.

        Concurrent writers can publish an outdated state after each other, so each repeats until the runs are stable.
        """
        published_ids: list[str] = []
        while True:
            records = self._read_all_records([day])
            current_ids = [record.run_id for record in select_latest_per_period(records)]
            if not current_ids or current_ids == published_ids:
                return published_ids
            tables |= {table for record in records for table in record.contents["rows"]}
            for table in (*sorted(tables), "runs"):
                self._publish_table(table, day, current_ids)
            for record in records:
                if record.run_id not in current_ids:
                    self._drop_partition("parts", {"date": day, "run_id": record.run_id})
            if any(isinstance(record, FormatV1Record) for record in records):
                self._drop_partition(JOURNAL_TABLE, {"date": day})
            published_ids = current_ids

    def _publish_table(self, table: str, day: datetime.date, run_ids: Sequence[str]) -> None:
        if parts := [rows for _, run_id, rows in self._iter_stored_parts(table, [day]) if run_id in run_ids]:
            self._replace_partition(table, {"date": day}, pa.concat_tables(parts, promote_options="permissive"))
        else:
            self._drop_partition(table, {"date": day})

    def _drop_partition(self, table: str, partition: _Partition) -> None:
        """Delete this name's rows in `partition`, if `table` exists."""
        table_name, partition = self._quote_table_name(table), {"name": self.name} | partition
        if self.is_hive:
            statement = f"ALTER TABLE {table_name} DROP IF EXISTS PARTITION ({_format_assignments(partition)})"
        else:
            statement = f"DELETE FROM {table_name} WHERE {_format_assignments(partition, ' AND ')}"
        with translate_spark_errors(f'Cannot store the results in "{self.database}"'):
            if self.spark.catalog.tableExists(table_name):
                self.spark.sql(statement)

    def _replace_partition(self, table: str, partition: _Partition, rows: pa.Table) -> None:
        """Replace this name's rows in `partition` by `rows`. Columns of `table` that `rows` lacks are null."""
        table_name, partition = self._quote_table_name(table), {"name": self.name} | partition
        with translate_spark_errors(f'Cannot store the results in "{self.database}"'):
            columns = []
            for field in self._ensure_table(table_name, to_spark_schema(rows.schema), list(partition)):
                column = get_column((field.name,)) if field.name in rows.column_names else F.lit(None)
                columns.append(column.cast(field.dataType).alias(field.name))
            self._insert_overwrite(table_name, partition, from_arrow(self.spark, rows).select(*columns).coalesce(1))

    def _insert_overwrite(self, table_name: str, partition: _Partition, df: DataFrame) -> None:
        # A dynamic overwrite has its own staging directory, so writers of other partitions cannot interfere with it.
        session_conf = {"spark.sql.sources.partitionOverwriteMode": "dynamic"} if self.is_hive else {}
        dynamic_df = apply_session_conf(df, session_conf)
        if dynamic_df is not df:
            partition_columns = [F.lit(value).alias(column) for column, value in partition.items()]
            dynamic_df.select("*", *partition_columns).write.insertInto(table_name, overwrite=True)
            return
        view_name = f"spark_eval_{uuid.uuid4().hex}"
        df.createOrReplaceTempView(view_name)
        try:
            self.spark.sql(
                f"INSERT OVERWRITE {table_name} PARTITION ({_format_assignments(partition)}) SELECT * FROM {view_name}"
            )
        finally:
            self.spark.catalog.dropTempView(view_name)

    def _ensure_table(self, table_name: str, schema: T.StructType, partition_columns: list[str]) -> list[T.StructField]:
        """Create the table, or add the columns of `schema` that it lacks. Return its non-partition fields."""
        partition_fields = [
            T.StructField(column, T.DateType() if column == "date" else T.StringType()) for column in partition_columns
        ]
        format_clause = "USING parquet" if self.is_hive else ""
        self.spark.sql(
            f"CREATE TABLE IF NOT EXISTS {table_name} ({_format_ddl_columns([*schema, *partition_fields])}) "
            f"{format_clause} PARTITIONED BY ({', '.join(partition_columns)})"
        )
        existing_columns = self.spark.table(table_name).columns
        if missing_fields := [field for field in schema if field.name not in existing_columns]:
            self.spark.sql(f"ALTER TABLE {table_name} ADD COLUMNS ({_format_ddl_columns(missing_fields)})")
        return [field for field in self.spark.table(table_name).schema if field.name not in partition_columns]
