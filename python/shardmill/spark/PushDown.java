import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.List;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.AttributeSet;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.InSet;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation;
import org.apache.spark.sql.execution.datasources.v2.python.PythonDataSourceCreationResult;
import org.apache.spark.sql.execution.datasources.v2.python.PythonDataSourceV2;
import org.apache.spark.sql.execution.datasources.v2.python.PythonScan;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Metadata;
import org.apache.spark.sql.types.MetadataBuilder;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import scala.Option;
import scala.collection.Iterable;
import scala.collection.Iterator;
import scala.collection.immutable.Seq;
import scala.jdk.javaapi.CollectionConverters;
import scala.runtime.AbstractFunction1;

/**
 * Gives each scan of a Shardmill dataset a reader of its own, which knows the columns and the filter above it.
 *
 * <p>Spark's interface for Python sources cannot do this. It prunes no columns, and it keeps one reader for each
 * load(), so a filter that pushFilters took for one query would also drop rows from the next.
 *
 * <p>Janino compiles this, and knows neither generics nor lambdas.
 */
@SuppressWarnings({"rawtypes", "unchecked"})
public class PushDown extends Rule {
    private static final String FORMAT = "shardmill";
    /** The key, in the metadata of the reader's first field, under which source.py finds the filter. */
    private static final String FILTER = "shardmill.filter";

    @Override
    public TreeNode apply(TreeNode plan) {
        Project project = plan instanceof Project ? (Project) plan : null;
        TreeNode below = project == null ? plan : (TreeNode) project.child();
        Filter filter = below instanceof Filter ? (Filter) below : null;
        TreeNode leaf = filter == null ? below : (TreeNode) filter.child();
        if (plan == leaf || !isWholeScan(leaf)) {
            return plan.mapChildren(new AbstractFunction1() {
                @Override
                public Object apply(Object child) {
                    return PushDown.this.apply((TreeNode) child);
                }
            });
        }
        AttributeSet used = project == null ? ((LogicalPlan) leaf).outputSet() : project.references();
        if (filter != null) {
            used = used.$plus$plus(filter.references());
        }
        TreeNode narrowed = narrow((DataSourceV2ScanRelation) leaf, used, filter == null ? null : filter.condition());
        // The filter stays, so the reader may leave any part of it to Spark.
        return withChild(project, withChild(filter, narrowed));
    }

    private static boolean isWholeScan(TreeNode plan) {
        if (!(plan instanceof DataSourceV2ScanRelation)) {
            return false;
        }
        DataSourceV2ScanRelation relation = (DataSourceV2ScanRelation) plan;
        return relation.scan().getClass() == PythonScan.class && FORMAT.equalsIgnoreCase(relation.relation().table().name());
    }

    private static TreeNode withChild(TreeNode parent, TreeNode child) {
        return parent == null ? child : parent.withNewChildren(toSeq(java.util.Collections.singletonList(child)));
    }

    private static TreeNode narrow(DataSourceV2ScanRelation relation, AttributeSet used, Expression condition) {
        List columns = usedColumns(relation, used);
        StructType schema = new StructType();
        for (Object each : columns) {
            Attribute column = (Attribute) each;
            Metadata metadata = Metadata.empty();
            if (condition != null && schema.isEmpty()) {
                metadata = new MetadataBuilder().putString(FILTER, toJson(condition).toString()).build();
            }
            schema = schema.add(column.name(), column.dataType(), true, metadata);
        }

        // The source that load() made has chosen the version, so the new reader must come from that one.
        PythonDataSourceV2 loaded = sourceOf((PythonScan) relation.scan());
        CaseInsensitiveStringMap options = relation.relation().options();
        PythonDataSourceCreationResult pinned = loaded.getOrCreateDataSourceInPython(FORMAT, options, Option.empty());
        PythonDataSourceV2 source = new PythonDataSourceV2();
        source.setShortName(FORMAT);
        source.setReadInfo(loaded.source().createReadInfoInPython(pinned, schema, false));

        Object[] arguments = new Object[relation.productArity()];
        for (int index = 0; index < arguments.length; index++) {
            arguments[index] = relation.productElement(index);
        }
        arguments[1] = new NarrowScan(source, schema, options);
        arguments[2] = toSeq(columns);
        return ((TreeNode) relation).makeCopy(arguments);
    }

    /** Never none, since a batch without columns would lose its number of rows. */
    private static List usedColumns(DataSourceV2ScanRelation relation, AttributeSet used) {
        List columns = new ArrayList();
        Attribute smallest = null;
        for (Object each : toList(relation.output())) {
            Attribute column = (Attribute) each;
            if (used.contains(column)) {
                columns.add(column);
            }
            if (smallest == null || column.dataType().defaultSize() < smallest.dataType().defaultSize()) {
                smallest = column;
            }
        }
        if (columns.isEmpty()) {
            columns.add(smallest);
        }
        return columns;
    }

    private static PythonDataSourceV2 sourceOf(PythonScan scan) {
        try {
            Field field = PythonScan.class.getDeclaredField("ds");
            field.setAccessible(true);
            return (PythonDataSourceV2) field.get(scan);
        } catch (ReflectiveOperationException cause) {
            throw new IllegalStateException("Shardmill cannot push down on this release of Spark", cause);
        }
    }

    /** The tree that conditions.py reads. */
    private static ObjectNode toJson(Expression expression) {
        if (expression instanceof Literal) {
            return literal(((Literal) expression).value(), expression.dataType());
        }
        ObjectNode node = JsonNodeFactory.instance.objectNode();
        if (expression instanceof Attribute) {
            return node.put("kind", "Column").put("name", ((Attribute) expression).name());
        }
        ArrayNode children = node.put("kind", expression.getClass().getSimpleName()).putArray("children");
        for (Object child : toList(((TreeNode) expression).children())) {
            children.add(toJson((Expression) child));
        }
        if (expression instanceof InSet) {
            for (Object value : toList(((InSet) expression).hset())) {
                children.add(literal(value, ((InSet) expression).child().dataType()));
            }
        }
        return node;
    }

    /** Dates and times are counts since 1970 here, so no time zone or calendar comes into it. */
    private static ObjectNode literal(Object value, DataType type) {
        ObjectNode node = JsonNodeFactory.instance.objectNode().put("kind", "Literal").put("type", type.simpleString());
        return value == null ? node : node.put("value", value.toString());
    }

    private static List toList(Iterable values) {
        List list = new ArrayList();
        for (Iterator iterator = values.iterator(); iterator.hasNext(); ) {
            list.add(iterator.next());
        }
        return list;
    }

    private static Seq toSeq(List values) {
        return CollectionConverters.asScala(values).toList();
    }

    /** Its class tells the rule that it has been here. */
    public static class NarrowScan extends PythonScan {
        NarrowScan(PythonDataSourceV2 source, StructType schema, CaseInsensitiveStringMap options) {
            super(source, FORMAT, schema, options, new org.apache.spark.sql.sources.Filter[0]);
        }
    }
}
