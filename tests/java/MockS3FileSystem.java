import java.io.*;
import java.net.*;
import java.net.http.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.AccessDeniedException;
import java.nio.file.Files;
import java.security.*;
import java.time.*;
import java.time.format.DateTimeFormatter;
import java.util.*;
import java.util.regex.*;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.util.Progressable;

/** A minimal stand-in for S3A. It signs real S3 requests with the endpoint and keys in the fs.s3a settings. */
public class MockS3FileSystem extends FileSystem {
  private static final HttpClient CLIENT = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final byte[] NO_BODY = new byte[0];
  private URI uri;

  @Override public void initialize(URI name, Configuration conf) throws IOException {
    super.initialize(name, conf);
    setConf(conf);
    uri = URI.create(name.getScheme() + "://" + name.getAuthority());
  }

  @Override public URI getUri() { return uri; }
  @Override public Path getWorkingDirectory() { return new Path(uri + "/"); }
  @Override public void setWorkingDirectory(Path directory) {}
  @Override public boolean mkdirs(Path path, FsPermission permission) { return true; }
  @Override public FSDataOutputStream append(Path path, int size, Progressable progress) {
    throw new UnsupportedOperationException();
  }

  @Override public FileStatus getFileStatus(Path path) throws IOException {
    String key = getKey(path);
    if (key.isEmpty()) return new FileStatus(0, true, 1, 0, 0, makeQualified(path));
    for (FileStatus status : listPrefix(key)) {
      if (getKey(status.getPath()).equals(key)) return status;
    }
    throw new FileNotFoundException(path.toString());
  }

  @Override public FileStatus[] listStatus(Path path) throws IOException {
    FileStatus status = getFileStatus(path);
    if (status.isFile()) return new FileStatus[] {status};
    return listPrefix(getKey(path).isEmpty() ? "" : getKey(path) + "/").toArray(new FileStatus[0]);
  }

  @Override public FSDataInputStream open(Path path, int bufferSize) throws IOException {
    File copy = File.createTempFile("object", null);
    copy.deleteOnExit();
    Files.write(copy.toPath(), sendRequest("GET", getKey(path), "", NO_BODY));
    return getLocal(new Configuration()).getRaw().open(new Path(copy.toURI()));
  }

  @Override public FSDataOutputStream create(Path path, FsPermission permission, boolean overwrite, int bufferSize,
      short replication, long blockSize, Progressable progress) throws IOException {
    return new FSDataOutputStream(new ByteArrayOutputStream() {
      @Override public void close() throws IOException { sendRequest("PUT", getKey(path), "", toByteArray()); }
    }, null);
  }

  @Override public boolean rename(Path source, Path target) throws IOException {
    sendRequest("PUT", getKey(target), "", sendRequest("GET", getKey(source), "", NO_BODY));
    return delete(source, false);
  }

  @Override public boolean delete(Path path, boolean recursive) throws IOException {
    if (!exists(path)) return false;
    for (FileStatus child : listPrefix(getKey(path) + "/")) delete(child.getPath(), true);
    sendRequest("DELETE", getKey(path), "", NO_BODY);
    return true;
  }

  private String getKey(Path path) { return makeQualified(path).toUri().getPath().replaceFirst("^/", ""); }

  private String getSetting(String name) {
    return getConf().get("fs.s3a.bucket." + uri.getHost() + "." + name, getConf().get("fs.s3a." + name));
  }

  private List<FileStatus> listPrefix(String prefix) throws IOException {
    String query = "delimiter=%2F&list-type=2&prefix=" + encodeText(prefix);
    String listing = new String(sendRequest("GET", "", query, NO_BODY), StandardCharsets.UTF_8);
    List<FileStatus> statuses = new ArrayList<>();
    for (String object : findElements(listing, "Contents")) {
      String key = findElements(object, "Key").get(0);
      long size = Long.parseLong(findElements(object, "Size").get(0));
      long modified = Instant.parse(findElements(object, "LastModified").get(0)).toEpochMilli();
      if (!key.endsWith("/")) statuses.add(new FileStatus(size, false, 1, 1 << 25, modified, new Path(uri + "/" + key)));
    }
    for (String directory : findElements(listing, "CommonPrefixes")) {
      statuses.add(new FileStatus(0, true, 1, 0, 0, new Path(uri + "/" + findElements(directory, "Prefix").get(0))));
    }
    return statuses;
  }

  private static List<String> findElements(String xml, String tag) {
    Matcher matcher = Pattern.compile("<" + tag + ">(.*?)</" + tag + ">", Pattern.DOTALL).matcher(xml);
    return matcher.results().map(result -> result.group(1)).toList();
  }

  private static String encodeText(String text) {
    return URLEncoder.encode(text, StandardCharsets.UTF_8).replace("+", "%20").replace("*", "%2A");
  }

  /** Sends a request with AWS Signature Version 4, and returns the response's body. */
  private byte[] sendRequest(String method, String key, String query, byte[] body) throws IOException {
    URI endpoint = URI.create(getSetting("endpoint"));
    if (!"127.0.0.1".equals(endpoint.getHost())) throw new IOException("not a loopback endpoint: " + endpoint);
    String resource = "/" + uri.getHost() + (key.isEmpty() ? "" : "/" + encodeText(key).replace("%2F", "/"));
    String time = ZonedDateTime.now(ZoneOffset.UTC).format(DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmss'Z'"));
    String scope = time.substring(0, 8) + "/us-east-1/s3/aws4_request";
    String signedHeaders = "host;x-amz-content-sha256;x-amz-date";
    HttpResponse<byte[]> response;
    try {
      String bodyHash = hashBytes(body);
      String canonicalRequest = String.join("\n", method, resource, query, "host:" + endpoint.getAuthority(),
          "x-amz-content-sha256:" + bodyHash, "x-amz-date:" + time, "", signedHeaders, bodyHash);
      byte[] signingKey = ("AWS4" + getSetting("secret.key")).getBytes();
      for (String part : scope.split("/")) signingKey = signText(signingKey, part);
      String signedText = String.join("\n", "AWS4-HMAC-SHA256", time, scope, hashBytes(canonicalRequest.getBytes()));
      String authorization = "AWS4-HMAC-SHA256 Credential=" + getSetting("access.key") + "/" + scope
          + ", SignedHeaders=" + signedHeaders + ", Signature=" + HexFormat.of().formatHex(signText(signingKey, signedText));
      HttpRequest request = HttpRequest.newBuilder(URI.create(endpoint + resource + (query.isEmpty() ? "" : "?" + query)))
          .headers("x-amz-content-sha256", bodyHash, "x-amz-date", time, "Authorization", authorization)
          .method(method, HttpRequest.BodyPublishers.ofByteArray(body)).build();
      response = CLIENT.send(request, HttpResponse.BodyHandlers.ofByteArray());
    } catch (GeneralSecurityException | InterruptedException error) {
      throw new IOException(error);
    }
    if (response.statusCode() == 403) throw new AccessDeniedException(uri + "/" + key, null, "403 Forbidden");
    if (response.statusCode() == 404) throw new FileNotFoundException(uri + "/" + key);
    if (response.statusCode() >= 300) throw new IOException(new String(response.body()));
    return response.body();
  }

  private static String hashBytes(byte[] content) throws GeneralSecurityException {
    return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(content));
  }

  private static byte[] signText(byte[] key, String text) throws GeneralSecurityException {
    Mac mac = Mac.getInstance("HmacSHA256");
    mac.init(new SecretKeySpec(key, "HmacSHA256"));
    return mac.doFinal(text.getBytes());
  }
}
