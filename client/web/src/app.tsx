// The frame around every page: its links, who is looking, and whether the server answers.
import type { ComponentType } from "preact";
import {
  useEffect,
  useErrorBoundary,
  useLayoutEffect,
  useMemo,
  useRef,
  useState,
} from "preact/hooks";
import { refresh, useApi, type ApiError } from "./api";
import { clock, sentence } from "./format";
import { Calendar } from "./pages/calendar";
import { DevicePage } from "./pages/device";
import { JobPage } from "./pages/job";
import { Jobs } from "./pages/jobs";
import { Leases } from "./pages/leases";
import { Models } from "./pages/models";
import { Overview } from "./pages/overview";
import { Queue } from "./pages/queue";
import { UsagePage } from "./pages/usage";
import { Dialogs } from "./parts/dialog";
import { Empty, Heading, Notice, Prose } from "./parts/layout";
import { Icon } from "./parts/state";
import { link, useRoute, type Route } from "./route";
import { Session, SessionContext } from "./session";
import { load, save } from "./storage";
import type { Server } from "./types";

const PAGES = new Map<string, { View: ComponentType<Route>; tab?: string; under?: string }>([
  ["", { View: Overview, tab: "Overview" }],
  ["device", { View: DevicePage, under: "" }],
  ["jobs", { View: Jobs, tab: "Jobs" }],
  ["job", { View: JobPage, under: "jobs" }],
  ["leases", { View: Leases, tab: "Leases" }],
  ["queue", { View: Queue, tab: "Queue" }],
  ["calendar", { View: Calendar, tab: "Calendar" }],
  ["models", { View: Models, tab: "Models" }],
  ["usage", { View: UsagePage, tab: "Usage" }],
]);

function ThemeButton() {
  const themes = ["auto", "light", "dark"];
  const [theme, setTheme] = useState(load("theme") ?? "auto");
  useLayoutEffect(() => {
    const system = matchMedia("(prefers-color-scheme: dark)");
    const apply = () => {
      const dark = theme === "auto" ? system.matches : theme === "dark";
      document.documentElement.dataset.theme = dark ? "dark" : "light";
      dispatchEvent(new Event("themechange"));
    };
    apply();
    save("theme", theme);
    system.addEventListener("change", apply);
    return () => system.removeEventListener("change", apply);
  }, [theme]);
  const next = themes[(themes.indexOf(theme) + 1) % themes.length]!;
  return (
    <button class="quiet" aria-label={`Theme: ${theme}`} onClick={() => setTheme(next)}>
      <Icon shape="half" /> {sentence(theme)}
    </button>
  );
}

function Outage({ cause, heardAt }: { cause: string; heardAt?: number }) {
  return (
    <Notice tone="bad" role="alert">
      <strong>The connection is lost, and the page keeps trying.</strong>{" "}
      {heardAt !== undefined && `What you see is from ${clock(heardAt)}. `}
      <Prose text={sentence(cause)} />.
    </Notice>
  );
}

function NeedsToken() {
  return (
    <>
      <Heading title="This page needs its token" />
      <Empty command="gpuyard web">
        Open the whole URL that this command printed, with its token. It prints a new one each time
        that it starts.
      </Empty>
    </>
  );
}

function Page({ route }: { route: Route }) {
  const [error] = useErrorBoundary() as [Error | undefined, unknown];
  const View = PAGES.get(route.page)?.View;
  if (error) return <Notice tone="bad">This page failed ({error.message}). Reload it.</Notice>;
  return View ? <View {...route} /> : <Heading title="There is no such page" />;
}

function outageOf(servers: Server[] | undefined, error: ApiError | undefined): string | undefined {
  if (error) return error.message;
  return servers?.every((it) => it.state === "unreachable") ? servers[0]?.state_cause : undefined;
}

export function App() {
  const route = useRoute();
  const { data, error } = useApi<{ servers: Server[] }>("version", {}, 2);
  const session = useMemo(() => new Session(data?.servers ?? []), [data]);
  const needsToken = error?.reason === "BAD_TOKEN";
  const outage = needsToken ? undefined : outageOf(data?.servers, error);
  const lost = outage !== undefined;
  const lostAt = useMemo(() => Date.now(), [lost]);
  useEffect(() => (lost ? refresh : undefined), [lost]);

  // A new page starts at its top, also for the keyboard and for screen readers.
  const main = useRef<HTMLElement>(null);
  const place = [route.page, route.query.get("id"), route.query.get("name")].join();
  const lastPlace = useRef(place);
  useEffect(() => {
    if (lastPlace.current === place) return;
    lastPlace.current = place;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [place]);

  const tab = PAGES.get(route.page)?.under ?? route.page;
  const away = lost ? [] : session.servers.filter((it) => it.state === "unreachable");
  return (
    <SessionContext.Provider value={session}>
      <header class="bar">
        <button class="skip" onClick={() => main.current?.focus()}>
          Skip to the content
        </button>
        <a class="brand" href={link("")}>
          <img src="icon.svg" alt="" width="18" height="18" /> gpuyard
        </a>
        <nav aria-label="Pages">
          {[...PAGES].map(
            ([page, { tab: name }]) =>
              name && (
                <a key={page} href={link(page)} aria-current={page === tab ? "page" : undefined}>
                  {name}
                </a>
              ),
          )}
        </nav>
        <div class="who">
          {session.role && (
            <span title={session.servers.map((it) => it.address).join(", ")}>
              {session.isUser ? `${session.user} · ${session.role}` : "read-only"}
            </span>
          )}
          {data && (
            <span class={`state ${lost ? "bad" : "good"}`}>
              <Icon shape={lost ? "cross" : "dot"} /> {lost ? "offline" : "live"}
            </span>
          )}
          <ThemeButton />
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        {lost && <Outage cause={outage} heardAt={data && lostAt} />}
        {away.map((it) => (
          <Notice key={it.task} tone="bad" role="alert">
            Node {it.task} at {it.address} does not answer, so its GPUs, jobs and leases are left
            out.
          </Notice>
        ))}
        <div class={lost ? "page stale" : "page"}>
          {needsToken ? <NeedsToken /> : data && <Page key={place} route={route} />}
        </div>
      </main>
      <Dialogs />
    </SessionContext.Provider>
  );
}
