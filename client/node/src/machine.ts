import { checkOptions, expect, type OptionKinds } from "./arguments";
import { CALL_OPTIONS, type CallLimits, type CallOptions } from "./call_limits";
import type { Connection } from "./connection";
import {
  type Device,
  type DeviceList,
  deviceList,
  type DeviceType,
  hintText,
  readDevice,
} from "./devices";
import type { WatchDevicesRequest } from "./generated/gpuyard/v1/WatchDevicesRequest";
import { checkDuration, Lease } from "./lease";
import { type LeaseInfo, readLease } from "./lease_info";
import { acquire, LEASE_OPTIONS, type LeaseOptions } from "./lease_queue";
import { followStream, REOPEN_PAUSE_MS } from "./server_stream";
import type { Finding, JobInfo, Usage } from "./status";
import { printable } from "./text";
import { allPages, deviceService, leaseService, statusService, toDate, toDuration } from "./wire";

export interface WatchOptions extends CallOptions {
  /** How often the server looks for a change. The default is a second. */
  intervalMs?: number;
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
  readonly #connection: Connection;
  readonly #warn: (warning: string) => void;
  readonly #leases = new Set<Lease>();

  /** @internal */
  constructor(connection: Connection, warn: (warning: string) => void) {
    this.#connection = connection;
    this.#warn = warn;
  }

  async listDevices(type?: DeviceType, options: CallOptions = {}): Promise<DeviceList> {
    checkDeviceType(type);
    const limits = this.limits(options);
    const pages = await allPages((pageToken) =>
      this.#connection.call(deviceService.ListDevices, { type, pageToken }, limits),
    );
    const notes = new Set(pages.flatMap((page) => page.notes));
    return deviceList(
      pages.flatMap((page) => page.devices),
      [...notes],
    );
  }

  /** Yields the list at once, and again whenever it has changed. Leave the loop to stop. */
  watchDevices(type?: DeviceType, options: WatchOptions = {}): AsyncGenerator<DeviceList, void> {
    checkDeviceType(type);
    const limits = this.limits(options, { intervalMs: "milliseconds" });
    const interval = options.intervalMs === undefined ? undefined : toDuration(options.intervalMs);
    return this.#watch({ type, interval }, limits);
  }

  /** Waits for GPUs to use outside the server, and gets all or none. */
  async lease(options: LeaseOptions = {}): Promise<Lease> {
    checkOptions(options, LEASE_OPTIONS);
    const { durationMs, onNotice = ({ message }) => this.#warn(printable(message)) } = options;
    const timed = durationMs !== undefined;
    if (timed) checkDuration(durationMs);
    const connection = this.#connection;
    const message = await acquire(connection, options);
    return new Lease(message, { connection, open: this.#leases, timed, onNotice });
  }

  /** Everybody's leases that are held or ending, and then the queue. */
  async leases(options: CallOptions = {}): Promise<LeaseInfo[]> {
    const limits = this.limits(options);
    const pages = await allPages((pageToken) =>
      this.#connection.call(leaseService.ListLeases, { pageToken }, limits),
    );
    return pages.flatMap((page) => page.leases).map(readLease);
  }

  /** Makes a timed lease end `durationMs` from now. */
  async renewLease(
    id: string,
    durationMs: number,
    options: LeaseKeyOptions = {},
  ): Promise<LeaseInfo> {
    checkLeaseId(id);
    checkDuration(durationMs);
    const limits = this.limits(options, { key: "text" });
    const request = { id, key: options.key, duration: toDuration(durationMs) };
    const { lease } = await this.#connection.call(leaseService.RenewLease, request, limits);
    return readLease(lease!);
  }

  async releaseLease(id: string, options: LeaseKeyOptions = {}): Promise<void> {
    checkLeaseId(id);
    const limits = this.limits(options, { key: "text" });
    await this.#connection.call(leaseService.ReleaseLease, { id, key: options.key }, limits);
  }

  /** Stops new jobs and leases on a GPU, also after a restart. For admins. */
  async drain(
    device: string | Device,
    options: CallOptions & { reason?: string } = {},
  ): Promise<Device> {
    const limits = this.limits(options, { reason: "text" });
    const request = { device: hintText(device), reason: options.reason };
    const answer = await this.#connection.call(leaseService.DrainDevice, request, limits);
    return readDevice(answer.device!);
  }

  /** Puts a drained GPU back into service. For admins. */
  async undrain(device: string | Device, options: CallOptions = {}): Promise<Device> {
    const limits = this.limits(options);
    const request = { device: hintText(device) };
    const answer = await this.#connection.call(leaseService.UndrainDevice, request, limits);
    return readDevice(answer.device!);
  }

  /** The jobs that are waiting or running, and those that ended lately, newest first. */
  async jobs(options: CallOptions & { activeOnly?: boolean } = {}): Promise<JobInfo[]> {
    const limits = this.limits(options, { activeOnly: "flag" });
    const { activeOnly } = options;
    const pages = await allPages((pageToken) =>
      this.#connection.call(statusService.ListJobs, { activeOnly, pageToken }, limits),
    );
    return pages
      .flatMap((page) => page.jobs)
      .map((job) => ({ ...job, createTime: toDate(job.createTime) }));
  }

  /** GPU-hours by user, over the last `periodMs` or all that is stored. */
  async usage(options: CallOptions & { periodMs?: number } = {}): Promise<Usage[]> {
    const limits = this.limits(options, { periodMs: "milliseconds" });
    const period = options.periodMs === undefined ? undefined : toDuration(options.periodMs);
    const pages = await allPages((pageToken) =>
      this.#connection.call(statusService.ListUsage, { period, pageToken }, limits),
    );
    return pages.flatMap((page) => page.usage);
  }

  /** Why GPUs are idle or unfit, each with its fix. */
  async diagnose(options: CallOptions = {}): Promise<Finding[]> {
    return (await this.#connection.call(statusService.Diagnose, {}, this.limits(options))).findings;
  }

  /** @internal */
  protected limits(options: CallOptions, others: OptionKinds = {}): CallLimits {
    checkOptions(options, { ...CALL_OPTIONS, ...others });
    return this.#connection.limits(options);
  }

  /** @internal */
  protected async closeLeases(): Promise<void> {
    await Promise.all([...this.#leases].map((lease) => lease.onPoolClosing()));
  }

  async *#watch(
    request: WatchDevicesRequest,
    limits: CallLimits,
  ): AsyncGenerator<DeviceList, void> {
    const method = deviceService.WatchDevices;
    for (;;) {
      for await (const update of followStream(this.#connection, method, () => request, limits))
        yield deviceList(update.devices, update.notes);
      await limits.sleep(REOPEN_PAUSE_MS);
    }
  }
}
