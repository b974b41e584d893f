import java.math.BigDecimal;
import java.sql.Date;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Timestamp;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.List;
import java.util.TimeZone;

/** The JDBC driver against the server that the PG* variables name. */
class JdbcClient {
  static void expect(ResultSet rows, String column, String... expected) throws SQLException {
    var found = new ArrayList<String>();
    while (rows.next()) {
      found.add(rows.getString(column));
    }
    assert found.equals(List.of(expected)) : found;
  }

  public static void main(String[] arguments) throws SQLException {
    TimeZone.setDefault(TimeZone.getTimeZone("Europe/Berlin"));
    var url = "jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/shardmill?sslmode=verify-full&sslrootcert=cert.pem";
    try (var connection = DriverManager.getConnection(url, "tool", System.getenv("PGPASSWORD"))) {
      assert connection.isValid(30);
      connection.setReadOnly(true);
      connection.setAutoCommit(false);
      var sql = "select id, seen from orders where id >= ? and region = ? and day > ? and price = ? and seen > ? order by id";
      var statement = connection.prepareStatement(sql);
      statement.setFetchSize(1);
      // From its fifth run, a statement is prepared and its results are binary.
      for (int run = 0; run < 8; run++) {
        statement.setInt(1, 1);
        statement.setString(2, "eu");
        statement.setDate(3, Date.valueOf("2026-01-01"));
        statement.setBigDecimal(4, new BigDecimal("1.25"));
        statement.setTimestamp(5, Timestamp.valueOf("2025-06-01 00:00:00"));
        expect(statement.executeQuery(), "id", "2", "3");
      }
      assert statement.getMetaData().getColumnTypeName(1).equals("int8");
      // A timestamp is a clock time, whatever the zone of the JVM, and an OffsetDateTime is an instant.
      var byTime = connection.prepareStatement("select seen from orders where id = 1 and seen = ?");
      for (int run = 0; run < 8; run++) {
        byTime.setTimestamp(1, Timestamp.valueOf("2026-01-01 10:00:00"));
        expect(byTime.executeQuery(), "seen", "2026-01-01 10:00:00");
      }
      byTime.setObject(1, OffsetDateTime.parse("2026-01-01T13:00:00+03:00"));
      expect(byTime.executeQuery(), "seen", "2026-01-01 10:00:00");
      expect(connection.createStatement().executeQuery("show time zone"), "timezone", "Europe/Berlin");
      connection.commit();

      var metadata = connection.getMetaData();
      expect(metadata.getTables(null, null, "%", new String[] {"TABLE"}), "TABLE_NAME", "orders");
      expect(metadata.getSchemas(null, "public"), "TABLE_SCHEM", "public");
      expect(metadata.getColumns(null, "public", "orders", "%"), "TYPE_NAME",
          "int8", "text", "numeric", "date", "timestamp", "_int8", "_text", "bool");
      expect(metadata.getPrimaryKeys(null, "public", "orders"), "COLUMN_NAME", "id");
      expect(metadata.getImportedKeys(null, "public", "orders"), "FK_NAME");
      expect(metadata.getIndexInfo(null, "public", "orders", false, true), "INDEX_NAME", "orders_pkey");
      expect(metadata.getIndexInfo(null, "public", "orders", false, true), "ASC_OR_DESC", "A");
      expect(metadata.getBestRowIdentifier(null, "public", "orders", 0, true), "COLUMN_NAME", "id");
    }
    System.out.println("ok");
  }
}
