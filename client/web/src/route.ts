// The page's place is in the URL's fragment, as in #/job?id=ID, so that links and Back work.
import { useEffect, useState } from "preact/hooks";

export interface Route {
  page: string;
  query: URLSearchParams;
}

export function link(page: string, query: Record<string, string> = {}): string {
  const text = new URLSearchParams(Object.entries(query).filter(([, it]) => it)).toString();
  return `#/${page}${text && `?${text}`}`;
}

function currentRoute(): Route {
  const [, page = "", query = ""] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { page, query: new URLSearchParams(query) };
}

/** Changes some of the query, and adds nothing to the browser's history. */
export function changeQuery(changes: Record<string, string>): void {
  const { page, query } = currentRoute();
  history.replaceState(null, "", link(page, { ...Object.fromEntries(query), ...changes }));
  dispatchEvent(new Event("hashchange"));
}

export function useRoute(): Route {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const follow = () => setRoute(currentRoute());
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}

export function useTitle(title: string): void {
  useEffect(() => void (document.title = `${title} · gpuyard`), [title]);
}
