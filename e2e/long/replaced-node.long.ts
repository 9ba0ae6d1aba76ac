// It takes 12 minutes.
import t from 'tap';
import { trueClock } from '../../testing/stand-ins/clock.ts';
import { replacedNode } from '../down-peer/replaced-node.ts';

await replacedNode(t, trueClock);
