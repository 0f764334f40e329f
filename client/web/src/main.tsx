import { render } from "preact";
import "uplot/dist/uPlot.min.css";
import { takeTokenFromUrl } from "./api";
import { App } from "./app";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/table.css";
import "./styles/dialog.css";
import "./styles/devices.css";
import "./styles/job.css";
import "./styles/calendar.css";

takeTokenFromUrl();
render(<App />, document.getElementById("app")!);
