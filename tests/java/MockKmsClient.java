import java.util.Base64;
import org.apache.hadoop.conf.Configuration;
import org.apache.parquet.crypto.keytools.KmsClient;

/** A key management service for Parquet encryption that only encodes the keys. */
public class MockKmsClient implements KmsClient {
  @Override public void initialize(Configuration conf, String instanceId, String instanceUrl, String accessToken) {}
  @Override public String wrapKey(byte[] key, String masterKeyId) { return Base64.getEncoder().encodeToString(key); }
  @Override public byte[] unwrapKey(String wrappedKey, String masterKeyId) { return Base64.getDecoder().decode(wrappedKey); }
}
