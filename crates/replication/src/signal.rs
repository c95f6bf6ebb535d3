//! "Something changed; look again." Unlike Tokio's `watch`, it wakes its waiters in a fixed order, so a simulation
//! repeats exactly.

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

#[derive(Default)]
pub(crate) struct Signal(Notify);

impl Signal {
    pub fn raise(&self) {
        self.0.notify_waiters();
    }

    /// Completes at the first raise after this call, even one before the first poll. Take it, look, then await it.
    pub fn next(&self) -> Notified<'_> {
        self.0.notified()
    }

    /// Looks at each change until `look` finds something.
    pub async fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.next();
            if let Some(found) = look() {
                return found;
            }
            changed.await;
        }
    }
}
