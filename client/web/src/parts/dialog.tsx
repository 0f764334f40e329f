// Asks before an action. There is one dialog for the whole page, so that it outlives the row of a
// list that opened it.
import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { post, type Parameters } from "../api";
import { sentence } from "../format";
import { Notice, Prose } from "./layout";

export interface Question {
  title: string;
  /** Its named fields become parameters. */
  body: ComponentChildren;
  /** The words on the button that does it, and the words that say that it was done. */
  verb: string;
  done: string;
  harmless?: boolean;
  path: string;
  parameters: (fields: Record<string, string>) => Parameters;
}

const questions = new EventTarget();

export function ask(question: Question): void {
  questions.dispatchEvent(new CustomEvent("ask", { detail: question }));
}

function Dialog({ question, onEnd }: { question: Question; onEnd: (done: string) => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [busy, setBusy] = useState(false);
  const [error, setError] = useState("");
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const submit = async (form: HTMLFormElement) => {
    if (busy) return;
    setBusy(true);
    try {
      const fields = Object.fromEntries(new FormData(form)) as Record<string, string>;
      await post(question.path, question.parameters(fields));
      dialog.current?.close(question.done);
    } catch (failure) {
      setError((failure as Error).message);
    }
    setBusy(false);
  };
  return (
    <dialog
      ref={dialog}
      aria-labelledby="question"
      onClose={(it) => onEnd(it.currentTarget.returnValue)}
    >
      <form
        onSubmit={(event) => {
          event.preventDefault();
          void submit(event.currentTarget);
        }}
      >
        <h2 id="question">{question.title}</h2>
        {question.body}
        {error && (
          <Notice tone="bad" role="alert">
            <Prose text={sentence(error)} />.
          </Notice>
        )}
        <div class="controls">
          <button type="button" onClick={() => dialog.current?.close()}>
            Go back
          </button>
          <button class={question.harmless ? "primary" : "danger"} aria-disabled={busy}>
            {question.verb}
          </button>
        </div>
      </form>
    </dialog>
  );
}

export function Dialogs() {
  const [question, setQuestion] = useState<Question>();
  const [done, setDone] = useState("");
  useLayoutEffect(() => {
    const show = (event: Event) => setQuestion((event as CustomEvent<Question>).detail);
    questions.addEventListener("ask", show);
    return () => questions.removeEventListener("ask", show);
  }, []);
  useEffect(() => {
    const timer = setTimeout(() => setDone(""), 5000);
    return () => clearTimeout(timer);
  }, [done]);
  const end = (outcome: string) => {
    setQuestion(undefined);
    setDone(outcome);
  };
  return (
    <>
      {question && <Dialog question={question} onEnd={end} />}
      <div class="toast" role="status">
        {done}
      </div>
    </>
  );
}
