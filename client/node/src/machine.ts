import { randomUUID } from "node:crypto";
import { checkOptions, expect, isList, type OptionKinds } from "./arguments";
import { CALL_OPTIONS, type CallLimits, type CallOptions } from "./call_limits";
import { type CommandInfo, type CommandsOptions, readCommand } from "./command_info";
import {
  type Device,
  type DeviceList,
  deviceList,
  type DeviceType,
  hintText,
  readDevice,
} from "./devices";
import { invalid } from "./errors";
import type { WatchDevicesRequest } from "./generated/gpuyard/v1/WatchDevicesRequest";
import { checkDuration, Lease } from "./lease";
import { type LeaseInfo, readLease } from "./lease_info";
import {
  acquire,
  BOOKING_OPTIONS,
  type BookingOptions,
  encodeWish,
  LEASE_OPTIONS,
  type LeaseOptions,
} from "./lease_queue";
import type { Nodes } from "./nodes";
import { followStream, REOPEN_PAUSE_MS } from "./server_stream";
import { type Finding, type JobInfo, readJob, type ServerInfo } from "./status";
import { printable } from "./text";
import { readTimeSpan, type TimeSpan } from "./time_text";
import { addUp, type Usage, type UsageOptions, usageRequest } from "./usage";
import { commandService, deviceService, leaseService, statusService, toDuration } from "./wire";

const SHORTEST_POLL_MS = 100;
const SEVERITIES = ["error", "warning", "note"];

export interface WatchOptions extends CallOptions {
  /** How often the server looks for a change. The default is a second. */
  intervalMs?: TimeSpan;
}

export interface LeaseKeyOptions extends CallOptions {
  /** The lease's `key`. Its owner and admins need none. */
  key?: string;
}

function checkDeviceType(type: unknown): void {
  expect(type === undefined || typeof type === "string", "a device type", '"GPU" or "CPU"', type);
}

function checkLeaseId(id: unknown): void {
  expect(typeof id === "string", "a lease's id", "a string", id);
}

/** The half of Pool that concerns the machine and not graphs: devices, leases and status. */
export class MachineCalls {
  readonly #nodes: Nodes;
  readonly #warn: (warning: string) => void;
  readonly #leases = new Set<Lease>();

  /** @internal */
  constructor(nodes: Nodes, warn: (warning: string) => void) {
    this.#nodes = nodes;
    this.#warn = warn;
  }

  /** Asks the server, or each node of a cluster, who and how it is. */
  servers(): Promise<ServerInfo[]> {
    return this.#nodes.describe();
  }

  async listDevices(type?: DeviceType, options: CallOptions = {}): Promise<DeviceList> {
    checkDeviceType(type);
    return this.#listDevices(type, this.limits(options));
  }

  /** Yields the list at once, and again whenever it has changed. Leave the loop to stop. */
  watchDevices(type?: DeviceType, options: WatchOptions = {}): AsyncGenerator<DeviceList, void> {
    checkDeviceType(type);
    const limits = this.limits(options, { intervalMs: "time" });
    const intervalMs = readTimeSpan(options.intervalMs ?? 1000, "intervalMs");
    if (this.#nodes.isCluster) return this.#poll(type, intervalMs, limits);
    const interval = toDuration(intervalMs);
    return this.#watch({ type, interval }, limits);
  }

  /** Waits for GPUs to use outside the server, and gets all or none. */
  async lease(options: LeaseOptions = {}): Promise<Lease> {
    checkOptions(options, LEASE_OPTIONS);
    options = { ...options }; // The caller may reuse its object while this call waits.
    const { durationMs, onNotice = ({ message }) => this.#warn(printable(message)) } = options;
    const timed = durationMs !== undefined;
    if (timed) checkDuration(durationMs);
    const limits = this.#nodes.first.limits(options);
    const hints = isList(options.devices) ? options.devices.map(hintText) : [];
    const task = await this.#nodes.taskOf(limits, hints);
    const connection = await ((options.sameMachine ?? !timed)
      ? this.#nodes.chooseHere(task, limits)
      : this.#nodes.choose(task, limits));
    const message = await acquire(connection, options, limits);
    return new Lease(message, { connection, open: this.#leases, timed, onNotice });
  }

  /** Books whole GPUs for your leases and jobs, or for a group's. `releaseLease` cancels it. */
  async book(start: Date, durationMs: TimeSpan, options: BookingOptions = {}): Promise<LeaseInfo> {
    expect(start instanceof Date && start.getTime() > 0, "a booking's start", "a Date", start);
    const duration = toDuration(checkDuration(durationMs));
    const limits = this.limits(options, BOOKING_OPTIONS);
    const request = {
      requestId: randomUUID(),
      wish: encodeWish(options),
      startTime: { seconds: Math.floor(+start / 1000), nanos: start.getUTCMilliseconds() * 1e6 },
      duration,
      purpose: options.purpose,
      group: options.group,
    };
    const task = await this.#nodes.taskOf(limits, request.wish.devices ?? []);
    const node = await this.#nodes.choose(task, limits);
    const { booking } = await node.call(leaseService.CreateBooking, request, limits);
    return readLease(booking!, node.prefix);
  }

  /** Everybody's leases that are held or ending, then the queue, and then the bookings. */
  async leases(options: CallOptions = {}): Promise<LeaseInfo[]> {
    const limits = this.limits(options);
    return this.#nodes.list(
      limits,
      (node, pageToken) => node.call(leaseService.ListLeases, { pageToken }, limits),
      ({ leases }, { prefix }) => leases.map((lease) => readLease(lease, prefix)),
    );
  }

  /** The commands from `gpuyard queue add` that wait, run or have ended, by id. */
  async commands(options: CommandsOptions = {}): Promise<CommandInfo[]> {
    const limits = this.limits(options, { owner: "text", states: "checkedLater" });
    const { owner, states = [] } = options;
    const isText = (state: unknown) => typeof state === "string";
    expect(isList(states) && states.every(isText), "states", "a list of strings", states);
    if (this.#nodes.isCluster) {
      throw invalid(
        "INVALID_REQUEST",
        "each machine has its own queue of commands, and this pool is a cluster; " +
          "connect to one server",
      );
    }
    const request = { owner, states: [...states] };
    return this.#nodes.list(
      limits,
      (node, pageToken) =>
        node.call(commandService.ListCommands, { ...request, pageToken }, limits),
      ({ commands }) => commands.map(readCommand),
    );
  }

  /** Makes a timed lease end `durationMs` from now. */
  async renewLease(
    id: string,
    durationMs: TimeSpan,
    options: LeaseKeyOptions = {},
  ): Promise<LeaseInfo> {
    checkLeaseId(id);
    const duration = toDuration(checkDuration(durationMs));
    const limits = this.limits(options, { key: "text" });
    const request = { id, key: options.key, duration };
    const node = await this.#nodes.ownerOf(id, limits);
    const { lease } = await node.call(leaseService.RenewLease, request, limits);
    return readLease(lease!, node.prefix);
  }

  async releaseLease(id: string, options: LeaseKeyOptions = {}): Promise<void> {
    checkLeaseId(id);
    const limits = this.limits(options, { key: "text" });
    const node = await this.#nodes.ownerOf(id, limits);
    await node.call(leaseService.ReleaseLease, { id, key: options.key }, limits);
  }

  /** Stops new jobs and leases on a GPU, also after a restart. For admins. */
  async drain(
    device: string | Device,
    options: CallOptions & { reason?: string } = {},
  ): Promise<Device> {
    const limits = this.limits(options, { reason: "text" });
    const request = { device: hintText(device), reason: options.reason };
    const node = await this.#nodeOfDevice(request.device, limits);
    const answer = await node.call(leaseService.DrainDevice, request, limits);
    return readDevice(answer.device!);
  }

  /** Puts a drained GPU back into service. For admins. */
  async undrain(device: string | Device, options: CallOptions = {}): Promise<Device> {
    const limits = this.limits(options);
    const request = { device: hintText(device) };
    const node = await this.#nodeOfDevice(request.device, limits);
    const answer = await node.call(leaseService.UndrainDevice, request, limits);
    return readDevice(answer.device!);
  }

  /** The jobs that are waiting or running, and those that ended lately, newest first. */
  async jobs(options: CallOptions & { activeOnly?: boolean } = {}): Promise<JobInfo[]> {
    const limits = this.limits(options, { activeOnly: "flag" });
    const { activeOnly } = options;
    const jobs = await this.#nodes.list(
      limits,
      (node, pageToken) => node.call(statusService.ListJobs, { activeOnly, pageToken }, limits),
      (page, { prefix }) => page.jobs.map((job) => readJob(job, prefix)),
    );
    return this.#nodes.isCluster ? jobs.sort((a, b) => +b.createTime - +a.createTime) : jobs;
  }

  /** GPU-hours and energy by user. By default it counts all that is stored. */
  async usage(options: UsageOptions = {}): Promise<Usage[]> {
    const kinds = { periodMs: "time", start: "checkedLater", end: "checkedLater" } as const;
    const limits = this.limits(options, kinds);
    const request = usageRequest(options);
    const entries = await this.#nodes.list(
      limits,
      (node, pageToken) => node.call(statusService.ListUsage, { ...request, pageToken }, limits),
      (page) => page.usage,
    );
    return addUp(entries);
  }

  /** Why GPUs are idle or unfit, each with its fix. */
  async diagnose(options: CallOptions = {}): Promise<Finding[]> {
    const limits = this.limits(options);
    const found = await this.#nodes.onEach(limits, async (node) => {
      const { findings } = await node.call(statusService.Diagnose, {}, limits);
      return findings.map((finding) => ({ ...finding, device: node.prefix + finding.device }));
    });
    const away = this.#nodes.away.map(({ task, stateCause }) => ({
      code: "node_unreachable",
      severity: "error",
      device: `/task:${task}`,
      message: stateCause,
      fix: "Start its server, or take it out of the address.",
    }));
    const rank = ({ severity }: Finding) => SEVERITIES.indexOf(severity);
    return [...away, ...found.flat()].sort((a, b) => rank(a) - rank(b));
  }

  /** @internal */
  protected limits(options: CallOptions, others: OptionKinds = {}): CallLimits {
    checkOptions(options, { ...CALL_OPTIONS, ...others });
    return this.#nodes.first.limits(options);
  }

  /** @internal */
  protected async closeLeases(): Promise<void> {
    await Promise.all([...this.#leases].map((lease) => lease.onPoolClosing()));
  }

  async #nodeOfDevice(hint: string, limits: CallLimits) {
    const task = await this.#nodes.taskOf(limits, [hint]);
    if (task !== undefined || !this.#nodes.isCluster) return this.#nodes.choose(task, limits);
    throw invalid("INVALID_DEVICE", "in a cluster, name the node too, as in /task:0/gpu:1");
  }

  async #listDevices(type: DeviceType | undefined, limits: CallLimits): Promise<DeviceList> {
    const pages = await this.#nodes.list(
      limits,
      (node, pageToken) => node.call(deviceService.ListDevices, { type, pageToken }, limits),
      ({ devices, notes }, { prefix }) => [
        { devices, notes: notes.map((note) => (prefix ? `${prefix}: ${note}` : note)) },
      ],
    );
    const away = this.#nodes.away.map(
      ({ task, address }) => `/task:${task} at ${address} is unreachable`,
    );
    return deviceList(
      pages.flatMap((page) => page.devices),
      [...new Set(pages.flatMap((page) => page.notes)), ...away],
    );
  }

  async *#poll(
    type: DeviceType | undefined,
    intervalMs: number,
    limits: CallLimits,
  ): AsyncGenerator<DeviceList, void> {
    for (let shown = ""; ; await limits.sleep(Math.max(intervalMs, SHORTEST_POLL_MS))) {
      const devices = await this.#listDevices(type, limits);
      const state = JSON.stringify([devices, devices.notes]);
      if (state !== shown) yield devices;
      shown = state;
    }
  }

  async *#watch(
    request: WatchDevicesRequest,
    limits: CallLimits,
  ): AsyncGenerator<DeviceList, void> {
    const method = deviceService.WatchDevices;
    for (;;) {
      for await (const update of followStream(this.#nodes.first, method, () => request, limits))
        yield deviceList(update.devices, update.notes);
      await limits.sleep(REOPEN_PAUSE_MS);
    }
  }
}
