import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryOneTime;

/** Holds a Curator mutex until standard input closes. Arguments: the server and the lock's path. */
public class CuratorLock {
    public static void main(String[] arguments) throws Exception {
        try (var client = CuratorFrameworkFactory.newClient(arguments[0], new RetryOneTime(100))) {
            client.start();
            var mutex = new InterProcessMutex(client, arguments[1]);
            mutex.acquire();
            System.out.println("held");
            System.in.readAllBytes();
            mutex.release();
        }
    }
}
