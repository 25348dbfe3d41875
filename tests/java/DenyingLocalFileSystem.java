import java.io.IOException;
import java.nio.file.AccessDeniedException;
import org.apache.hadoop.fs.*;

/** A local file system with an access policy: it lists every file, but opens none in a directory named "restricted". */
public class DenyingLocalFileSystem extends LocalFileSystem {
  @Override public FSDataInputStream open(Path path, int bufferSize) throws IOException {
    if (path.toString().contains("/restricted/")) throw new AccessDeniedException(path.toString(), null, "403 Forbidden");
    return super.open(path, bufferSize);
  }
}
