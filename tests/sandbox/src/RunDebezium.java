import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.BufferedOutputStream;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Properties;

/** Runs a connector whose properties are the arguments, and prints each change as a line of JSON. */
public class RunDebezium {
    public static void main(String[] arguments) {
        var properties = new Properties();
        for (var argument : arguments) {
            var pair = argument.split("=", 2);
            properties.setProperty(pair[0], pair[1]);
        }
        var stdout = new BufferedOutputStream(new FileOutputStream(FileDescriptor.out), 1 << 16);
        var out = new PrintStream(stdout, false, StandardCharsets.UTF_8);
        DebeziumEngine.create(Json.class)
                .using(properties)
                .using((succeeded, message, error) -> {
                    for (var cause = error; cause != null; cause = cause.getCause()) {
                        System.err.println(cause);
                    }
                    System.exit(succeeded ? 0 : 1);
                })
                .notifying((changes, committer) -> {
                    for (var change : changes) {
                        out.println(change.value());
                        committer.markProcessed(change);
                    }
                    out.flush();
                    committer.markBatchFinished();
                })
                .build()
                .run();
    }
}
