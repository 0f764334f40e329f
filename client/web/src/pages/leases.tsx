import { useApi } from "../api";
import { Empty, Heading, Loaded, Panel } from "../parts/layout";
import { Bookings, HeldLeases, WaitingLeases } from "../parts/lease_tables";
import type { Lease } from "../types";

const GROUPS = [
  { title: "Held", states: ["held", "ending"], View: HeldLeases },
  { title: "Waiting", states: ["waiting"], View: WaitingLeases },
  { title: "Booked", states: ["booked"], View: Bookings },
];

export function Leases() {
  const answer = useApi<{ leases: Lease[] }>("leases", {}, 2);
  return (
    <>
      <Heading title="Leases" />
      <Loaded answer={answer}>
        {({ leases }) =>
          leases.length === 0 ? (
            <Empty command="gpuyard lease run -- python train.py">
              Nobody holds a GPU or waits for one. A lease gives your own program a GPU for as long
              as it runs.
            </Empty>
          ) : (
            GROUPS.map(({ title, states, View }) => {
              const members = leases.filter((it) => states.includes(it.state));
              return (
                members.length > 0 && (
                  <Panel key={title} title={title}>
                    <View leases={members} />
                  </Panel>
                )
              );
            })
          )
        }
      </Loaded>
    </>
  );
}
