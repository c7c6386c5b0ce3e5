export enum Chunk {
  Text = "text",
  Tools = "tools_calling",
}

export interface StreamEvent {
  type: string;
  stepIndex: number;
  timestamp: number;
  data: any;
}
