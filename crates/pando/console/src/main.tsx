// The frame of the console: the login, and the choice of page.

import { type JSX, render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { ClusterPage } from "./cluster";
import { QueryPage } from "./query";
import { ask, type Login, LoginError, messageOf } from "./server";

function LoginForm({ error, onSubmit }: { error: string; onSubmit: (login: Login) => void }): JSX.Element {
  const [login, setLogin] = useState<Login>({ user: "default", password: "" });
  const field = (name: keyof Login) => ({
    value: login[name],
    onInput: ({ currentTarget }: { currentTarget: HTMLInputElement }) =>
      setLogin((known) => ({ ...known, [name]: currentTarget.value })),
  });
  const submit = (event: Event) => {
    event.preventDefault();
    onSubmit(login);
  };
  return (
    <form class="login" onSubmit={submit}>
      <h1>Pando</h1>
      <label>
        User <input autocomplete="username" {...field("user")} />
      </label>
      <label>
        Password <input type="password" autocomplete="current-password" {...field("password")} />
      </label>
      <button type="submit" class="primary">
        Log in
      </button>
      {error && <p role="alert">{error}</p>}
    </form>
  );
}

function Console(): JSX.Element | null {
  // The password is kept in memory only. `undefined` is while the default user is being tried.
  const [login, setLogin] = useState<Login | null>();
  const [error, setError] = useState("");
  const [page, setPage] = useState(location.hash);
  const logIn = (tried: Login) => ask(tried, "SELECT 1").then(() => setLogin(tried));
  useEffect(() => {
    addEventListener("hashchange", () => setPage(location.hash));
    logIn({ user: "default", password: "" }).catch((cause) => {
      setError(cause instanceof LoginError ? "" : messageOf(cause));
      setLogin(null);
    });
  }, []);

  if (login === undefined) return null;
  if (login === null) {
    const onSubmit = (tried: Login) =>
      logIn(tried).then(
        () => setError(""),
        (cause) => setError(messageOf(cause)),
      );
    return <LoginForm error={error} onSubmit={onSubmit} />;
  }
  const isCluster = page === "#cluster";
  return (
    <>
      <header>
        <h1>Pando</h1>
        <nav>
          <a href="#query" aria-current={!isCluster && "page"}>
            Query
          </a>
          <a href="#cluster" aria-current={isCluster && "page"}>
            Cluster
          </a>
        </nav>
        <span class="quiet">
          {login.user} at {location.host}
        </span>
        <button type="button" onClick={() => setLogin(null)}>
          Log out
        </button>
      </header>
      <QueryPage login={login} hidden={isCluster} />
      {isCluster && <ClusterPage login={login} />}
    </>
  );
}

render(<Console />, document.body);
