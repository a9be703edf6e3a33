import java.io.FileOutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.jacoco.core.analysis.*;
import org.jacoco.core.data.*;
import org.jacoco.core.instr.Instrumenter;
import org.jacoco.core.runtime.*;
import org.jacoco.report.IReportVisitor;
import org.jacoco.report.xml.XMLFormatter;

/** Runs the class p.A under JaCoCo, writes its XML to `data`, and prints JaCoCo's own view of each line. */
public class Jacoco extends ClassLoader {
    public static void main(String[] arguments) throws Exception {
        byte[] original = Files.readAllBytes(Path.of("classes/p/A.class"));
        IRuntime runtime = new LoggerRuntime();
        byte[] instrumented = new Instrumenter(runtime).instrument(original, "p.A");
        RuntimeData counts = new RuntimeData();
        runtime.startup(counts);
        new Jacoco().defineClass("p.A", instrumented, 0, instrumented.length).getMethod("run").invoke(null);

        ExecutionDataStore executed = new ExecutionDataStore();
        SessionInfoStore sessions = new SessionInfoStore();
        counts.collect(executed, sessions, false);
        CoverageBuilder builder = new CoverageBuilder();
        new Analyzer(executed, builder).analyzeClass(original, "p.A");
        IReportVisitor report = new XMLFormatter().createVisitor(new FileOutputStream("data"));
        report.visitInfo(sessions.getInfos(), executed.getContents());
        report.visitBundle(builder.getBundle("a"), null);
        report.visitEnd();

        ISourceFileCoverage source = builder.getSourceFiles().iterator().next();
        for (int line = source.getFirstLine(); line <= source.getLastLine(); line++) {
            int status = source.getLine(line).getStatus();
            if (status != ICounter.EMPTY) System.out.println(line + " " + (status != ICounter.NOT_COVERED));
        }
    }
}
